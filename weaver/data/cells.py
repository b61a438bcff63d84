"""What the text of one cell looks like. The patterns suit both Python's and Arrow's regular expressions."""

import re
import unicodedata
from functools import lru_cache

MISSING = r"(?i)^(|-+|\.|\?|na|n/a|n\.a\.|nan|nat|null|none|nil|missing|undefined|no ?data|<na>|\\n|#[a-z/0]+[!?]?)$"
NUMBER = r"(?i)^[-+]?(inf|infinity|[.,]?\d[\d.,' " "\u00a0\u202f" r"]*(e[-+]?\d+)?)$"  # in any locale
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DAY_SPELLING = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|\d\d?[-/. ]*{_MONTH}[-/., ]*\d\d(\d\d)?|{_MONTH}[. ]+\d\d?,? +\d{{4}}"
)
DATE = rf"(?i)^([a-z]+,? +)?({DAY_SPELLING}|\d{{8}}[t ]\d\d:?\d\d(:?\d\d)?)($|[t ,_:z+-])"
CLOCK = r"(?i)^\d\d?:\d\d(:\d\d([.,]\d+)?)? *([ap]m)?$"
PADDING = " \t\r\n\u00a0\ufeff'\""

_NEEDS_ESCAPE = ("=", "+", "-", "@", "\t", "\r", "'", '"')


def looks_like(pattern: str, cell: str) -> bool:
    return re.search(pattern, cell.strip(PADDING)) is not None


def escape_id(sensor: str) -> str:
    """Spreadsheets take a cell that starts with an apostrophe for text, never for a formula."""
    return "'" + sensor if sensor.lstrip(" ").startswith(_NEEDS_ESCAPE) else sensor


def clean_id(cell: str) -> str:
    """An id as text (007 stays 007), without padding, quotes, our escape, or the .0 of a trip through floats."""
    cell = unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip()
    if cell.startswith("'") and cell[1:].startswith(_NEEDS_ESCAPE):
        return cell[1:]
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        cell = cell[1:-1].strip()
    return cell.removesuffix(".0") if re.fullmatch(r"\d+\.0", cell) else cell


@lru_cache(1 << 15)  # each of thousands of names is put to many tests
def plain_name(name: str) -> str:
    """A column's name for comparing: 'Speed (km/h)' gives 'speed', and 'SensorID' gives 'sensor_id'."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"[(\[].*", "", name))
    return re.sub(r"\W+", "_", name.lower()).strip("_")
