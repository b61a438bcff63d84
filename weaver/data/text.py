"""Delimited text: finds the separator and the header, then streams the rows as Arrow batches of strings."""

import codecs
import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import pyarrow as pa
from pyarrow import csv as arrow_csv

from weaver.data.cells import CLOCK, DATE, MISSING, NUMBER, clean_id, looks_like
from weaver.data.messages import NoSeries, quoted
from weaver.data.readings import Findings
from weaver.errors import InputError

DELIMITERS = "\t;|, "  # by preference: commas also occur in numbers, and spaces in times
SAMPLE_LINES = 100
MAX_LINE = 1 << 24
CHUNK = 1 << 25

Row = list[str]
Opener = Callable[[], TextIO]


@dataclass(frozen=True)
class TextTable:
    open: Opener
    delimiter: str
    width: int
    header: Row | None
    first_line: int  # of the data, from 0
    sample: list[Row]  # the first rows of data
    findings: Findings = field(default_factory=Findings)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every cell as a string, or null if it is empty."""
        short_rows = 0
        with self.open() as text:
            for _ in range(self.first_line):
                text.readline()
            while chunk := text.read(CHUNK) + _line(text):
                table, ragged = self._parse(chunk)
                if ragged and self.header:  # some programs leave off a row's empty last cells
                    chunk, padded = self._padded(chunk, earlier=short_rows)
                    short_rows += padded
                    table, ragged = self._parse(chunk)
                if ragged:
                    raise InputError(f"{ragged}; the file is cut short, or that row needs mending")
                yield from table.to_batches()
        if short_rows:
            self.findings.notes.append("rows with fewer cells than the header lack their last readings")

    def _parse(self, chunk: str) -> tuple[pa.Table, str | None]:
        """The rows, or else what is wrong with the first that has too few or too many fields."""
        ragged: list[str] = []

        def judge(row: arrow_csv.InvalidRow) -> str:
            if _is_blank(row.text):
                return "skip"
            ragged.append(f"the row {quoted(row.text)} has {row.actual_columns} fields, not {self.width}")
            return "error"

        names, data = [str(column) for column in range(self.width)], chunk.encode()
        read = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1)
        # An empty line in a single column is a missing reading; dropping it would shift the later ones.
        parse = arrow_csv.ParseOptions(
            delimiter=self.delimiter, ignore_empty_lines=self.width > 1, invalid_row_handler=judge
        )
        types = dict.fromkeys(names, pa.string())
        convert = arrow_csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
        )
        try:
            return arrow_csv.read_csv(pa.BufferReader(data), read, parse, convert), None
        except pa.ArrowInvalid:
            if ragged:
                return None, ragged[0]
            raise

    def _padded(self, chunk: str, earlier: int) -> tuple[str, int]:
        """The chunk with its short rows filled up, and their number. If only the unended last is short, it was cut."""
        lines, padded = chunk.split("\n"), 0
        for at, line in enumerate(lines):
            fields = line.count(self.delimiter) + 1
            if '"' in line:
                fields = len(next(csv.reader([line], delimiter=self.delimiter)))
            if fields < self.width and not _is_blank(line) and (at < len(lines) - 1 or earlier + padded):
                lines[at] += self.delimiter * (self.width - fields)
                padded += 1
        return "\n".join(lines), padded


def opener(path: Path, encoding: str | None = None) -> Opener:
    if encoding is None or codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    if path.suffix.lower() == ".gz":
        return lambda: gzip.open(path, "rt", encoding=encoding)
    return lambda: path.open(encoding=encoding)


def sniff(open_text: Opener) -> TextTable:
    with open_text() as text:
        lines = [_line(text) for _ in range(SAMPLE_LINES)]
    if any("\0" in line for line in lines):
        raise UnicodeError("has NUL characters, so it is binary or UTF-16")
    lines = ["\n" if _is_blank(line) or re.match(r"sep=.$", line) else line for line in lines]
    delimiter, width = _find_delimiter(lines)
    numbered = _split(lines, delimiter)
    rows = [row for _, _, row in numbered]
    header, first = _find_header(rows, width)
    if first == len(rows):
        raise NoSeries("has a header but no rows")
    if header is None:
        return TextTable(open_text, delimiter, width, None, numbered[first][0], rows[first:])
    names = [clean_id(cell) for cell in rows[header]]
    if len(names) == width - 1 and any(row[-1].strip() for row in rows[first:]):  # R leaves its row names unnamed
        names.insert(0, "")
    if len(names) < width - 1:
        raise InputError(f"its header has {len(names)} fields but its rows have {width}; is the file cut short?")
    named = max((at + 1 for at, name in enumerate(names) if name), default=0)
    width = max(width, named, min(len(names), max(map(len, rows[first:]))))
    return TextTable(open_text, delimiter, width, [*names, ""][:width], numbered[first - 1][1], rows[first:])


def _line(text: TextIO) -> str:
    if len(line := text.readline(MAX_LINE)) == MAX_LINE:
        raise InputError(f"has a line of over {MAX_LINE:,} characters")
    return line


def _is_blank(line: str) -> bool:
    return line.startswith("```") or not line.strip()


def _split(lines: list[str], delimiter: str) -> list[tuple[int, int, Row]]:
    """Each row that is not empty, after its first line and the line that follows it."""
    reader, rows, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), [], 0
    for row in reader:
        if any(cell.strip() for cell in row):
            rows.append((start, reader.line_num, row))
        start = reader.line_num
    return rows


def _find_delimiter(lines: list[str]) -> tuple[str, int]:
    """The first separator that splits most of the later lines alike, and the number of fields that it gives."""
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise NoSeries("the file is empty")
    later = filled[len(filled) // 3 :]
    for delimiter in DELIMITERS:
        if sum(delimiter in line for line in later) > len(later) / 2:
            rows = _split(later, delimiter)
            if not rows:
                raise NoSeries("holds no readings")
            width = Counter(len(row) for _, _, row in rows).most_common(1)[0][0]
            if width > 1:
                return delimiter, width
    return ",", 1


def _find_header(rows: list[Row], width: int) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data. Titles and units are passed over."""
    body = [row for row in rows[len(rows) // 2 :] if len(row) == width]
    used = max((column + 1 for row in body for column, cell in enumerate(row) if cell.strip()), default=1)
    # Above rows of dates, times of day are the names of columns.
    spellings = (DATE,) if 2 * sum(_has_cell(row, DATE) for row in body) > len(body) else (DATE, CLOCK)

    def has_time(row: Row) -> bool:
        return any(_has_cell(row, spelling) for spelling in spellings)

    dated = sum(map(has_time, body)) > len(body) / 2
    numeric = [
        column
        for column in range(min(width, 50))
        if sum(looks_like(NUMBER, row[column]) for row in body) > len(body) / 2
    ]

    def is_data(row: Row) -> bool:
        if len(row) != width:
            return False
        if dated:
            return has_time(row) and (not numeric or any(looks_like(NUMBER, cell) for cell in row))
        cells = [row[column] for column in numeric if not looks_like(MISSING, row[column])]
        return not numeric or (2 * len(cells) > len(numeric) and all(looks_like(NUMBER, cell) for cell in cells))

    def could_be_header(row: Row) -> bool:
        filled = [column for column, cell in enumerate(row) if cell.strip()]
        reaches_the_end = filled[-1] + 1 >= min(used, max(len(row), width - 1))
        if 2 * len(filled) < used:
            return False
        if dated:
            return (reaches_the_end or len(filled) > 1) and not has_time(row)
        return reaches_the_end and any(_is_word(row[column]) for column in numeric if column < len(row))

    def merit(position: int) -> tuple[int, int, int]:
        names = {cell.strip() for cell in rows[position]} - {""}
        # Without times, a row of data with a stray word looks like a header too, and comes after the real one.
        return len(names), sum(map(_is_word, names)), position if dated else -position

    data = next((position for position, row in enumerate(rows) if is_data(row)), len(rows))
    header = max((position for position in range(data) if could_be_header(rows[position])), key=merit, default=None)
    above = range(0 if header is None else header + 1, data)  # may hold data with most readings missing
    if dated:
        fits = (at for at in above if len(rows[at]) == width or header is not None)
        return header, next((at for at in fits if has_time(rows[at])), data)
    if header is not None:
        return header, header + 1
    is_title = [_is_word(rows[at][0]) and not any(cell.strip() for cell in rows[at][1:]) for at in above]
    return None, next((at for at in above if len(rows[at]) == width and not is_title[at]), data)


def _is_word(cell: str) -> bool:
    return not looks_like(NUMBER, cell) and not looks_like(MISSING, cell)


def _has_cell(row: Row, pattern: str) -> bool:
    return any(looks_like(pattern, cell) for cell in (*row[:20], *row[20:][-5:]))
