"""People search and contact recommendation from an interaction log."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` loads neither Numba nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
