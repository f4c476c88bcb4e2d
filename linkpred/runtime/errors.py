"""Exceptions for invalid input, as opposed to internal errors."""


class InputError(ValueError):
    """Invalid input or arguments. The commands print its message without a traceback."""


class EmptyInputError(InputError):
    """A source has no rows, which a caller that appends rows may accept."""
