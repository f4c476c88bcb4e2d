"""The ``linkpred`` command."""
