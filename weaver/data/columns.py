"""A table's columns, each read in the smallest form that its role allows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import union_categoricals

from weaver.data.cells import DATE, MISSING, NUMBER
from weaver.data.limits import check_cells, check_size
from weaver.data.messages import some
from weaver.data.numbers import NumberReader, matches, trimmed
from weaver.data.options import ReadOptions
from weaver.data.readings import Findings
from weaver.data.roles import Roles
from weaver.data.tables import Table
from weaver.errors import InputError

_SUMMARY = r"(?i)^(grand )?(totals?|sum|mean|average|avg)\b"


@dataclass
class Columns:
    roles: Roles
    times: dict[str, pd.Categorical]
    labels: dict[str, pd.Categorical]
    numbers: np.ndarray  # float32 (R, M)
    names: list[str]  # of `numbers`


def read_columns(table: Table, roles: Roles, options: ReadOptions, findings: Findings) -> Columns:
    if not roles.numbers:
        raise InputError(f"has no column of numbers among {some(roles.names, 12)}")
    reader = NumberReader(options.asked().get("decimal"), if_unclear=options.decimal)
    position = {name: at for at, name in enumerate(roles.names)}
    texts: dict[str, list[pd.Categorical]] = {name: [] for name in (*roles.times, *roles.labels)}
    blocks, cells = [], 0
    for batch in table.batches:
        check_cells(cells := cells + batch.num_rows * len(roles.numbers))
        arrays = batch.columns
        blocks.append(reader.read([arrays[position[name]] for name in roles.numbers], roles.numbers, table.delimiter))
        for name, parts in texts.items():
            parts.append(_encode(arrays[position[name]]))

    findings.notes += table.findings.notes
    findings.choices |= {name: value for name, value in table.findings.choices.items() if name not in options.asked()}
    if reader.decimal:
        findings.choices["decimal"] = reader.decimal
    zone = getattr(table.head.schema.types[position[roles.times[0]]], "tz", None) if roles.times else None
    if zone and "/" in zone and not options.timezone:
        findings.choices["timezone"] = zone
    categories = {name: union_categoricals(texts.pop(name)) for name in list(texts)}
    times, labels = ({name: categories[name] for name in group} for group in (roles.times, roles.labels))
    return Columns(roles, times, labels, stack(blocks), roles.numbers)


def without_filler_rows(columns: Columns, notes: list[str]) -> Columns:
    """Drops empty rows, totals and footnotes. Without times, an empty row between others is a step with no readings."""
    if not columns.times:
        filled = np.flatnonzero(~np.isnan(np.fmax.reduce(columns.numbers, axis=1)))
        keep = np.arange(len(columns.numbers)) <= (filled[-1] if len(filled) else -1)
    else:
        first = next(iter(columns.times.values()))
        untimed, totals = _where(first, MISSING), _where(first, _SUMMARY)
        for label in columns.labels.values() if untimed.any() else ():
            totals |= untimed & _where(label, _SUMMARY)
        if not np.isnan(stray := columns.numbers[untimed & ~totals]).all():
            raise InputError(f"a row with the reading {stray[~np.isnan(stray)][0]:g} has no time; mend or remove it")
        if totals.any():
            notes.append(f"{totals.sum():,} row(s) of totals left out")
        footnotes = ~_where(first, DATE) & ~_where(first, NUMBER) & _where(first, r"\pL")
        footnotes[footnotes] = np.isnan(columns.numbers[footnotes]).all(1)
        keep = ~(untimed | totals | footnotes)
    check_size(int(keep.any()), len(columns.names))
    if keep.all():
        return columns
    times, labels = (
        {name: column[keep].remove_unused_categories() for name, column in group.items()}
        for group in (columns.times, columns.labels)
    )
    return replace(columns, times=times, labels=labels, numbers=columns.numbers[keep])


def combinations(columns: Mapping[str, pd.Categorical]) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows of some text columns, and the index of each row among them."""
    (name, first), *others = columns.items()
    distinct, index = pd.DataFrame({name: first.categories}), first.codes
    for name, column in others:
        index, pairs = pd.factorize(index.astype(np.int64) * len(column.categories) + column.codes)
        earlier, own = np.divmod(pairs, len(column.categories))
        distinct = distinct.iloc[earlier].reset_index(drop=True)
        distinct[name] = column.categories[own]
    return distinct, index


def stack(blocks: list[np.ndarray]) -> np.ndarray:
    """Concatenates rows, freeing each block once it is copied, so that the readings are not held twice."""
    values = np.empty((sum(map(len, blocks)), blocks[0].shape[1]), np.float32)
    end = len(values)
    while blocks:
        block = blocks.pop()
        values[end - len(block) : end] = block
        end -= len(block)
    return values


def coded(codes: np.ndarray, texts: list[str]) -> "pd.Categorical[Any]":
    return pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(texts))


def _encode(column: pa.Array) -> pd.Categorical:
    """The column as an index into its distinct texts."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    encoded = column.dictionary_encode(null_encoding="encode")
    texts = pc.fill_null(encoded.dictionary.cast(pa.string()), "").dictionary_encode()
    return coded(texts.indices.take(encoded.indices).to_numpy(), texts.dictionary.to_pylist())


def _where(column: pd.Categorical, pattern: str) -> np.ndarray:
    return matches(trimmed(pa.array(column.categories.tolist(), pa.string())), pattern)[column.codes]
