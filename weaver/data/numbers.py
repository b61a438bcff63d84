"""Turns columns of any type into numbers, in whichever way the file writes them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaver.data.cells import MISSING, PADDING
from weaver.data.messages import quoted
from weaver.errors import InputError

_SPACES = "' \u00a0\u202f"
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # decimal, thousands


def is_text(array: pa.Array) -> bool:
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(pc.fill_null(cells.cast(pa.string()), ""), PADDING)


def _spelled_with(decimal: str) -> str:
    mark, thousands = _MARKS[decimal]
    whole = rf"(\d+|[1-9]\d?\d?([{thousands}{_SPACES}]\d{{3}})+)"
    return rf"(?i)^[-+]?(inf|infinity|({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?)$"


class NumberReader:
    """Keeps one decimal mark for a whole file, settled by the first cells that show it."""

    def __init__(
        self,
        decimal: str | None = None,
        dtype: type[np.floating] = np.float32,
        *,
        if_unclear: str | None = None,
        advice: str = "say which with --decimal point or comma",
    ) -> None:
        self.decimal, self.dtype = decimal, pa.from_numpy_dtype(dtype)
        self.if_unclear, self.advice = if_unclear, advice

    def read(self, columns: Sequence[pa.Array], names: Sequence[str], delimiter: str | None) -> np.ndarray:
        """Equally long columns as (rows, columns), with NaN for missing."""
        if all(column.type == pa.string() for column in columns):
            return self._parse(pa.concat_arrays(columns), names, delimiter).reshape(len(columns), -1).T
        parsed = [
            self._parse(column.cast(pa.string()), [name], delimiter) if is_text(column) else self._cast(column)
            for column, name in zip(columns, names, strict=True)
        ]
        return np.stack(parsed).T

    def _cast(self, cells: pa.Array) -> np.ndarray:
        return cells.cast(self.dtype, safe=False).to_numpy(zero_copy_only=False)

    def _parse(self, cells: pa.Array, names: Sequence[str], delimiter: str | None) -> np.ndarray:
        if self.decimal is None:  # most files settle it at once, and then take the quick way
            self.decimal = _evident_mark(trimmed(cells[:1000]))
        if self.decimal == "point":
            try:
                return self._cast(cells)
            except pa.ArrowInvalid:
                pass
        encoded = cells.dictionary_encode(null_encoding="encode")
        spellings, index = trimmed(encoded.dictionary), encoded.indices.to_numpy()
        self.decimal = self.decimal or _evident_mark(spellings) or self._likely_mark(spellings, delimiter)
        decimal = self.decimal or "point"
        missing = matches(spellings, MISSING)
        if (wrong := ~(missing | matches(spellings, _spelled_with(decimal)))).any():
            at = int(np.argmax(wrong[index]))
            cell, name = spellings[index[at]].as_py(), names[at * len(names) // len(cells)]
            raise InputError(f"{quoted(cell)} in column {quoted(name)} is not a number (with a decimal {decimal})")
        mark, thousands = _MARKS[decimal]
        plain = pc.replace_substring(pc.replace_substring_regex(spellings, f"[{thousands}{_SPACES}]", ""), mark, ".")
        return self._cast(pc.if_else(missing, None, plain))[index]

    def _likely_mark(self, cells: pa.Array, delimiter: str | None) -> str | None:
        """Settles cells such as 1.234 and 1,234, which both marks can spell. None if there are only whole numbers."""
        doubtful = cells.filter(matches(cells, r"^[-+]?[1-9]\d?\d?[.,]\d{3}$"))
        if not len(doubtful):
            return None
        if self.if_unclear:
            return self.if_unclear
        example = doubtful[0].as_py()
        beside_whole_numbers = matches(cells, r"^[1-9]\d*$").any()  # as thousands would be, but not three decimals
        if "." in example and delimiter != ";" and (delimiter == "," or not beside_whole_numbers):
            return "point"
        if "," in example and delimiter == "," and beside_whole_numbers:
            return "point"
        raise InputError(f"{quoted(example)} may have decimals or thousands; {self.advice}")


def _evident_mark(cells: pa.Array) -> str | None:
    point, comma = (matches(cells, _spelled_with(decimal)) for decimal in _MARKS)
    if (point == comma).all():
        return None
    return "point" if point.sum() >= comma.sum() else "comma"
