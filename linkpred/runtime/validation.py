"""Validation of scalar arguments."""

from numbers import Integral

from linkpred.runtime.errors import InputError


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return ``value`` as an int; raise InputError unless it is an integer from ``minimum`` to ``maximum``."""
    # The first test is much faster than the second.
    if type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool)):
        number = int(value)
        if minimum <= number and (maximum is None or number <= maximum):
            return number
    limits = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    raise InputError(f"{name} must be an integer {limits}, got {value!r}.")


def validate_boolean_options(**options: object) -> None:
    """Raise InputError unless each value is True, False or None; a string such as "no" would be truthy."""
    for name, value in options.items():
        if value not in (None, True, False):
            raise InputError(f"{name} must be a boolean (true or false), got {value!r}.")


def validate_positive_integer(name: str, value: object) -> int:
    return validate_integer(name, value, 1)
