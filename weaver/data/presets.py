"""The six public benchmarks, and their hash-verified download."""

import hashlib
import os
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tqdm import tqdm

from weaver.data.messages import printable, quoted
from weaver.data.options import ReadOptions
from weaver.data.split import Ratios
from weaver.data.write import atomic_path
from weaver.errors import InputError

SOURCE = "https://raw.githubusercontent.com/XDZhelheim/Torch-MTS/f2f21cbc8eb88a9f0b4f464fb40de8f6024f3dae/data/"
MAX_DOWNLOAD_BYTES = 1 << 30
HASHES = {  # git's: SHA-1 of "blob <size>\0" and the bytes
    "METRLA/METRLA.h5": "7df0003054d1bccd255d38949b2ef011dcadad3f",
    "METRLA/adj_mx.pkl": "a15a5904a83e7f13fe94d32fcd45c00f163ffd97",
    "PEMS03/PEMS03.csv": "00dec00c904e85045f41fd5325eccbbbdf30e70d",
    "PEMS03/PEMS03.npz": "b4487154fc9611a3bf9856b0aad34efa610ea8ae",
    "PEMS03/PEMS03.txt": "4d5aacb57797d3d701a890e7a91d2f7458646531",
    "PEMS04/PEMS04.csv": "2569623e29fa9685ae230246a20f31741ee6cf01",
    "PEMS04/PEMS04.npz": "a1a39eac4b86963b1ac22874fd1cc693eb642cd2",
    "PEMS07/PEMS07.csv": "0a5a3bb0b5a1510fbe424fe7887f31ea2e178fbc",
    "PEMS07/PEMS07.npz": "28c547f80eb8804d3e378168c80f77f82db2680a",
    "PEMS08/PEMS08.csv": "cf11bea3ff4229d2d900fdcf1085828d25429c88",
    "PEMS08/PEMS08.npz": "f5f3e84a00417573aa8487fe1e9e8cd13c6026c8",
    "PEMSBAY/adj_mx_bay.pkl": "6651951a08ab101c818b1f27ba9a908d3ad56539",
    "PEMSBAY/data.npz": "bf614351609100f025356ff711801cefb902bcd1",
}


@dataclass(frozen=True)
class Preset:
    shape: tuple[int, int]
    start: str
    measure: str  # of channel 0
    series_file: str
    graph_files: tuple[str, ...]  # the graph, then what it needs beside it
    timezone: str | None = None  # set where the rows skip the daylight-saving hour
    step: str = "5min"

    @property
    def ratios(self) -> Ratios:
        return (7, 1, 2) if self.measure == "speed" else (6, 2, 2)

    def apply(self, options: ReadOptions) -> ReadOptions:
        if options.zeros == "real":
            raise InputError("presets always treat zeros as missing; for --zeros real, give --start and --step instead")
        defaults = ReadOptions(zeros="missing", start=self.start, step=self.step, timezone=self.timezone)
        return defaults.overridden_by(replace(options, measure=None) if options.measure == self.measure else options)


def _pems(name: str, shape: tuple[int, int], start: str) -> Preset:
    graph_files = tuple(file for file in (f"{name}/{name}.csv", f"{name}/{name}.txt") if file in HASHES)
    return Preset(shape, start, "flow", f"{name}/{name}.npz", graph_files)


PRESETS = {
    "metr-la": Preset((34272, 207), "2012-03-01", "speed", "METRLA/METRLA.h5", ("METRLA/adj_mx.pkl",)),
    "pems-bay": Preset(
        (52116, 325), "2017-01-01", "speed", "PEMSBAY/data.npz", ("PEMSBAY/adj_mx_bay.pkl",), "America/Los_Angeles"
    ),
    "pems03": _pems("PEMS03", (26208, 358), "2018-09-01"),
    "pems04": _pems("PEMS04", (16992, 307), "2018-01-01"),
    "pems07": _pems("PEMS07", (28224, 883), "2017-05-01"),
    "pems08": _pems("PEMS08", (17856, 170), "2016-07-01"),
}


def find_preset(name: str) -> Preset:
    if name.lower() not in PRESETS:
        raise InputError(f"there is no preset {quoted(name)}; choose from {', '.join(PRESETS)}")
    return PRESETS[name.lower()]


def fetch_graph(preset: str) -> Path:
    """The path of a preset's graph file, downloaded if need be."""
    graph, *_ = (fetch(file) for file in find_preset(preset).graph_files)
    return graph


def fetch(file: str) -> Path:
    """The path of a benchmark file in the cache. Its hash is checked on every use."""
    from platformdirs import user_cache_path

    path = Path(os.environ.get("WEAVER_CACHE") or user_cache_path("weaver")).expanduser() / file
    if path.exists():
        if _git_hash(path) != HASHES[file]:
            raise InputError(f"{path} is not the published file (its hash differs); move it away to download it again")
        return path
    url = f"{(os.environ.get('WEAVER_DATA_URL') or SOURCE).rstrip('/')}/{file}"
    try:
        with atomic_path(path) as partial:
            _download(url, partial)
            if _git_hash(partial) != HASHES[file]:
                raise ValueError("the hash differs from the published file's")
    except (OSError, ValueError, HTTPException) as error:
        raise InputError(f"could not download {url} ({printable(error)}); fetch it by hand to {path}") from None
    return path


def _download(url: str, path: Path) -> None:
    with urlopen(url, timeout=30) as response, path.open("wb") as file:
        size = int(response.headers.get("Content-Length", 0)) or None
        with tqdm(desc=url.rpartition("/")[2], total=size, unit="B", unit_scale=True, disable=None) as bar:
            while block := response.read(1 << 20):
                bar.update(file.write(block))
                if file.tell() > MAX_DOWNLOAD_BYTES:
                    raise ValueError("it is larger than any benchmark file")


def _git_hash(path: Path) -> str:
    prefix = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(prefix)).hexdigest()
