"""Tables that a publisher lays out in its own way, turned into ordinary ones."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from weaver.data.cells import DATE, clean_id, looks_like
from weaver.data.text import TextTable

_CALTRANS_STATION = ("time", "station", "district", "freeway", "direction", "lane type", "length")
_CALTRANS = [*_CALTRANS_STATION, "samples", "% observed", "flow", "occupancy", "speed"]
_CALTRANS_PLACE = r"(?i)\d+\|\d+\|\d+\|[nsew]\|[a-z]{2}"  # the station's fields, up to its lane type
_CALTRANS_LANE = ("samples", "flow", "occupancy", "speed", "observed")


def with_caltrans_header(text: TextTable) -> TextTable:
    """Names the fields of a station file from Caltrans' PeMS, which has no header. Other tables pass unchanged."""
    row = [cell.strip() for cell in text.sample[0]]
    if text.header is not None or len(row) < len(_CALTRANS) or not looks_like(DATE, row[0]):
        return text
    if not any(re.fullmatch(_CALTRANS_PLACE, "|".join(map(clean_id, row[1:6]))) for row in text.sample):
        return text
    lanes, odd = divmod(text.width - len(_CALTRANS), len(_CALTRANS_LANE))
    by_lane = [f"lane {lane + 1} {name}" for lane in range(lanes) for name in _CALTRANS_LANE]
    others = [f"column {at + 1}" for at in range(len(_CALTRANS), text.width)]  # hourly and daily files differ here
    if re.match(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d$", row[0]):  # as published; a spreadsheet may have reordered it
        text.findings.choices["date_order"] = "month-first"
    return replace(text, header=_CALTRANS + (others if odd or lanes != 8 else by_lane))


def from_libcity(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    """The rows of a .dyna file, whose times are local although they end in Z, without their row numbers."""
    columns = dict(zip(names, batch.columns, strict=True))
    columns["time"] = pc.utf8_rtrim(columns["time"], "Z")
    return pa.record_batch({name: column for name, column in columns.items() if name not in ("dyna_id", "type")})
