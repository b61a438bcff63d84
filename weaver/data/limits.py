"""Size limits, checked before memory is taken, and the blocks in which large arrays are visited."""

from collections.abc import Iterator

from weaver.errors import InputError

MAX_READINGS = 1_000_000_000  # 4 GB as float32; a year of LargeST has 301 million
MAX_STEPS = 20_000_000
MAX_SENSORS = 200_000
BLOCK_CELLS = 1 << 22


def check_size(steps: int, sensors: int) -> None:
    if steps < 1 or sensors < 1:
        raise InputError("holds no readings")
    if steps > MAX_STEPS or sensors > MAX_SENSORS or steps * sensors > MAX_READINGS:
        raise InputError(
            f"too large: {steps:,} steps x {sensors:,} sensors; the limits are {MAX_STEPS:,} steps, "
            f"{MAX_SENSORS:,} sensors and {MAX_READINGS:,} readings"
        )


def check_cells(cells: int) -> None:
    """For a table that is still being read, whose shape is not known yet."""
    if cells > MAX_READINGS:
        raise InputError(f"too large: over {MAX_READINGS:,} readings")


def row_blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows that hold a few million cells each, so that temporaries stay small."""
    size = max(1, BLOCK_CELLS // max(width, 1))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))
