"""Users' text inside one-line messages."""

import csv
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tokenize import TokenError

from weaver.errors import InputError

RECODE = "name its encoding with --encoding, such as cp1252 or utf-16, or save it in UTF-8"
# What h5py, Arrow, NumPy and the standard library raise for a damaged file.
_FILE_ERRORS = (
    OSError,
    EOFError,
    KeyError,
    SyntaxError,
    TokenError,
    ValueError,
    RuntimeError,
    OverflowError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
)


class NoSeries(InputError):
    """A table without rows or times. Among the files of a folder or the sheets of a workbook, it is passed over."""


def printable(text: object) -> str:
    """`text` with line breaks and terminal control codes spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def quoted(text: object) -> str:
    text = str(text)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    shown = ", ".join(map(quoted, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


@contextmanager
def reading(name: object, recode: str = RECODE) -> Iterator[None]:
    """Puts the file's name before errors, and turns the libraries' complaints about it into one line."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{printable(name)}: {error}") from None
    except UnicodeError as error:
        cause = str(error)
        if isinstance(error, UnicodeDecodeError):
            cause = "is not UTF-8 text" if error.encoding == "utf-8" else "is not text in that encoding"
        raise InputError(f"{printable(name)}: {cause}; {recode}") from None
    except _FILE_ERRORS as error:
        cause = printable(str(error).partition("\n")[0][:200])
        raise InputError(f"{printable(name)}: cannot be read, and may be damaged or cut short ({cause})") from error
