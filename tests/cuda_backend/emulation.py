"""Running csrc/cuda on CPU tensors: the real sources, built by the host compiler against shim/.

Misaligned accesses stop the process. When AddressSanitizer is preloaded, so do those outside a tensor or shared memory:

    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
        pytest tests/contract --backends cuda --capture=sys
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from weaver_kernels.backends import cuda
from weaver_kernels.backends.cuda_offline import on_cpu_tensors

ROOT = Path(__file__).parents[2]
SOURCES, SHIM, BUILD = ROOT / "csrc" / "cuda", Path(__file__).parent / "shim", ROOT / "build" / "cuda-emulation"
SANITIZED = hasattr(ctypes.CDLL(None), "__asan_init")

_SANITIZERS = "-fsanitize=alignment" + ",address" * SANITIZED
_COMMON = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fcf-protection=none"]
_COMMON += [f"-I{SHIM}", f"-I{SOURCES}"]
# Fibers have stacks that AddressSanitizer does not know, so it leaves stack variables alone.
_KERNEL_FLAGS = ["-O1", "-g1", _SANITIZERS, "-fno-sanitize-recover=all", "--param=asan-stack=0", "-xc++"]
_STATE_FIELDS = (
    "skip_kernels",
    "seed",
    "launches",
    "last_blocks",
    "most_threads",
    "most_shared_bytes",
    "device",
    "stream",
)


class EmulatorState(ctypes.Structure):
    """As in shim/emulator.cpp."""

    _fields_ = [(name, ctypes.c_int64) for name in _STATE_FIELDS]


def _compile(source):
    """The object file, named after everything that decides its contents."""
    flags = _COMMON + (["-O3"] if source.suffix == ".cpp" else _KERNEL_FLAGS)
    rule = subprocess.run(["g++", *flags, "-MM", source], check=True, stdout=subprocess.PIPE, text=True).stdout
    names = rule.replace("\\\n", "").replace("\\ ", "\0").split()[1:]
    contents = b"".join(Path(name.replace("\0", " ")).read_bytes() for name in names)
    return _build_once(f"{source.stem}.o", [*flags, "-c", source], contents)


def _build_once(name, arguments, contents=b""):
    target = BUILD / f"{hashlib.sha256(repr(arguments).encode() + contents).hexdigest()[:16]}-{name}"
    if not target.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", *arguments, "-o", partial], check=True)
        partial.replace(target)
    return target


@functools.cache
def host_library(*kernel_sources):
    with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))) as pool:
        objects = list(pool.map(_compile, [*kernel_sources, *sorted(SHIM.glob("*.cpp"))]))
    return ctypes.CDLL(str(_build_once("emulated.so", ["-shared", _SANITIZERS, *objects])))


def fresh_state(library):
    state = EmulatorState.in_dll(library, "emulator_state")
    ctypes.memset(ctypes.byref(state), 0, ctypes.sizeof(state))
    return state


@contextlib.contextmanager
def emulated_cuda(replacements=()):
    """Makes the `cuda` backend take CPU tensors, and yields the emulator's state.

    Each of the `replacements` is built in place of the source of the same name.
    """
    sources = {path.name: path for path in (*sorted(SOURCES.glob("*.cu")), *replacements)}
    library = cuda.declare_functions(host_library(*sources.values()))
    with on_cpu_tensors(library):
        yield fresh_state(library)
