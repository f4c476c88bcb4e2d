"""The exception that both packages raise for invalid input."""

from linkpred.runtime.errors import InputError

__all__ = ["InputError"]
