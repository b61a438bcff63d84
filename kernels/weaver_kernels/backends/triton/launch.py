"""Compiling a schedule's kernels, and starting them.

Triton's usual launch inspects every argument on every call, and compiles anew when a number turns 1 or a multiple of
16. Here the signature is written out once, and a pass calls the compiled kernels as `JITFunction.run` ends by doing.
"""

from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from weaver_kernels.backends.interface import Call, Tensors
from weaver_kernels.backends.triton import drivers
from weaver_kernels.backends.triton.configuration import Configuration
from weaver_kernels.backends.triton.kernels.arguments import Pairs, Rows
from weaver_kernels.backends.triton.schedule import Launch, Pointer, Schedule

_POINTER_TYPES = {
    torch.float32: "*fp32",
    torch.bfloat16: "*bf16",
    torch.float16: "*fp16",
    torch.int64: "*i64",
    torch.int32: "*i32",
    torch.uint8: "*u8",
}
_WARP_SIZE = 32

Path = tuple[int, ...]  # to an argument, and on into its tuples


class Kernel(NamedTuple):
    """All that decides a compiled kernel. Calls of one configuration have equal ones."""

    function: Any
    warps: int
    stages: int
    pointers: tuple[Pointer, ...]
    types: tuple[Any, ...]  # of the arguments after `memory`
    constants: tuple[tuple[Path, Any], ...]
    divisors: tuple[tuple[Path, int], ...]

    @classmethod
    def of(cls, launch: Launch, pointers: tuple[Pointer, ...]) -> "Kernel":
        constants: list[tuple[Path, Any]] = []
        divisors: list[tuple[Path, int]] = [((0, slot), pointer.alignment) for slot, pointer in enumerate(pointers)]

        def type_of(value: Any, path: Path, parent: Any) -> Any:
            if isinstance(value, tuple):
                types = [type_of(field, (*path, index), value) for index, field in enumerate(value)]
                return value._make(types) if hasattr(value, "_make") else tuple(types)
            if isinstance(value, float):
                return "fp32"
            if isinstance(value, int):
                if isinstance(parent, Rows):
                    divisors.append((path, parent.layout.unit))
                return "i64" if isinstance(parent, Rows | Pairs) else "i32"
            constants.append((path, value if value is None or is_dataclass(value) else tl.constexpr(value).value))
            return "constexpr"

        types = tuple(type_of(value, (index,), None) for index, value in enumerate(launch.arguments, 1))
        return cls(launch.function, launch.warps, launch.stages, pointers, types, tuple(constants), tuple(divisors))

    def compile(self, architecture: int) -> Any:
        memory = tuple(_POINTER_TYPES[pointer.dtype] for pointer in self.pointers)
        signature = dict(zip(self.function.arg_names, (memory, *self.types), strict=True))
        attributes = {path: [["tt.divisibility", divisor]] for path, divisor in self.divisors}
        source = ASTSource(self.function, signature, dict(self.constants), attributes)
        options = {"num_warps": self.warps, "num_stages": self.stages}
        return triton.compile(source, target=GPUTarget("cuda", architecture, _WARP_SIZE), options=options)


class Pass:
    """A forward or backward pass. Its first run works out the launches; every run is one allocation and those."""

    def __init__(self, write: Callable[[Schedule], None], call: Call, configuration: Configuration) -> None:
        self._write, self._call, self._configuration = write, call, configuration
        self._driver = drivers.active()
        self._current_device, self._current_stream = self._driver.queries()
        self._device, self._index = call.device, call.device.index
        self._launches: list[tuple[Callable[..., None], int, Any, Any, tuple[Any, ...]]] = []

    def __call__(self, tensors: Tensors) -> None:
        if self._current_device() != self._index:
            with torch.cuda.device(self._index):
                self._run(tensors)
        else:
            self._run(tensors)

    def _run(self, tensors: Tensors) -> None:
        if not self._launches:
            self._load()
        held: Any = tensors
        if self._scratch_bytes:
            held = (*tensors, torch.empty(self._scratch_bytes, dtype=torch.uint8, device=self._device))
        memory = tuple([held[source].data_ptr() + offset for source, offset in self._addresses])
        stream = self._current_stream(self._index)
        for run, programs, function, metadata, arguments in self._launches:
            run(programs, 1, 1, stream, function, metadata, None, None, None, memory, *arguments)

    def _load(self) -> None:
        schedule = Schedule(self._call, self._configuration)
        self._write(schedule)
        self._addresses, self._scratch_bytes = schedule.addresses, schedule.scratch_bytes
        key, pointers = (self._write, self._configuration, self._device), tuple(schedule.pointers)
        kernels = self._driver.loaded.get(key)
        if kernels is None:
            kernels = [self._driver.load(Kernel.of(launch, pointers), self._device) for launch in schedule.launches]
            kernels = self._driver.loaded.setdefault(key, kernels)  # another thread may have been quicker
        self._launches = [  # last, so that no other thread finds the pass half loaded
            (kernel.run, launch.programs, kernel.function, kernel.packed_metadata, launch.arguments)
            for kernel, launch in zip(kernels, schedule.launches, strict=True)
        ]
