"""The ``pigi`` command and its Hydra jobs."""
