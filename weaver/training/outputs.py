"""Files that a run writes for its user. Unasked, one replaces nothing but an earlier output of its own kind.

A forecast looks just like readings, so each output has a receipt beside it, `.NAME.weaver`, with its kind and checksum.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from weaver.data.write import atomic_path
from weaver.errors import InputError
from weaver.training.folder import own_files, write_bytes

FileName = str | os.PathLike[str]
TABLE, PICTURE = (".csv", ".tsv", ".parquet"), (".png", ".svg", ".pdf")
ENDINGS = {"forecast": TABLE, "backtest": TABLE, "table of sensors": TABLE, "plot": PICTURE}


@dataclass(frozen=True)
class Output:
    path: Path
    kind: str

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a path to write to, which takes the output's place if the block succeeds."""
        with atomic_path(self.path) as partial:
            yield partial
            # The receipt comes first and covers the old file too, so that a kill at any moment leaves it true.
            entries = [*self._entries()[-1:], self._entry(partial)]
            write_bytes(self._receipt, "\n".join([*entries, ""]).encode())

    def check_replaceable(self) -> None:
        if not self.path.exists() or not self.path.stat().st_size:
            return
        if not self._entries() or self._entry(self.path) not in self._entries():
            raise InputError(
                f"{self.path} exists, and is not an unchanged {self.kind} that Weaver wrote; "
                "choose another name, or add --overwrite"
            )

    @property
    def _receipt(self) -> Path:
        return self.path.with_name(f".{self.path.name}.weaver")

    def _entries(self) -> list[str]:
        return self._receipt.read_text(errors="replace").splitlines() if self._receipt.exists() else []

    def _entry(self, path: Path) -> str:
        with path.open("rb") as file:
            return f"{self.kind} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def claim_outputs(
    names: Mapping[str, FileName | None], run: Path, sources: Sequence[object], *, overwrite: bool
) -> dict[str, Output]:
    """The output of each kind that has a name. Not even `overwrite` lets one change the run or one of its `sources`."""
    outputs = {kind: Output(_whole(name), kind) for kind, name in names.items() if name is not None}
    if len({output.path for output in outputs.values()}) < len(outputs):
        raise InputError("each output needs a file of its own")
    for kind, output in outputs.items():
        path = output.path
        if kind in ENDINGS and path.suffix.lower() not in ENDINGS[kind]:
            raise InputError(f"{path}: the name of a {kind} must end in {' or '.join(ENDINGS[kind])}")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file; choose another name")
        if path in own_files(_whole(run)):
            raise InputError(f"{path} is part of the run; choose another name")
        for source in (_whole(name) for name in sources if isinstance(name, str | os.PathLike)):
            if source == path.parent and path.suffix.lower() in TABLE:
                raise InputError(f"{path} would be read as one of the data files in {source}; choose another name")
            if source.exists() and path.exists() and source.samefile(path):
                raise InputError(f"{path} holds the readings themselves; choose another name")
        if not overwrite:
            output.check_replaceable()
    return outputs


def _whole(name: FileName) -> Path:
    return Path(name).expanduser().resolve()
