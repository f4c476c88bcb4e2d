"""Which links are missing from this network?

Example:
    >>> import linkpred
    >>> graph = linkpred.read_graph([("ann", "bob"), ("bob", "cy")])
    >>> linkpred.Local("resource_allocation").fit(graph).predict(top=5)
      source target  score
    0    ann     cy    0.5
"""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` loads neither NumPy nor Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
