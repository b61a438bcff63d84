"""The error for anything that a user can put right."""


class InputError(ValueError):
    """A file or setting that cannot be used. The message is one line, and names the cause and its cure."""
