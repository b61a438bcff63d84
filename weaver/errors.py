"""The error for anything that a user can put right, and the warning for what a user should know."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# Torch's allocators and C++ report a lack of memory as a RuntimeError.
NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc", re.IGNORECASE)


class InputError(ValueError):
    """A file or setting that cannot be used. The message is one line, and names the cause and its cure."""


class DataNote(UserWarning):
    """Something that was repaired, left out or found odd in the data. The commands print it as a note."""


def note(text: str) -> None:
    warnings.warn(text, DataNote, stacklevel=2)


@contextmanager
def memory_advice(cure: str) -> Iterator[None]:
    """Turns running out of memory, on any device, into an `InputError` that names the `cure`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not NO_MEMORY.search(str(error)):
            raise
        raise InputError(f"out of memory: {cure}") from None
