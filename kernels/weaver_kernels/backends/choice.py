"""Choosing a call's backend. One `refusal` serves the automatic choice and the error of a forced backend."""

import functools
import warnings
from collections.abc import Hashable
from typing import NamedTuple

import torch

from weaver_kernels.backends import CANDIDATES, KERNEL_BACKENDS, KERNEL_DTYPES, measured, trial
from weaver_kernels.backends.interface import Call, Passes

_TRUSTED = ("cpu",)  # one library, which the tests run on real hardware; GPU kernels differ with the card and compiler

_faults: dict[tuple[str, torch.device, Hashable], str | None] = {}


class RefusedError(RuntimeError):
    """A forced backend cannot serve the call."""


class Choice(NamedTuple):
    backend: str
    configuration: tuple[Hashable] | None = None  # in a tuple, since a backend's own may be None
    passes: Passes | None = None  # None for the plain backends
    settled: bool = True  # False if a better backend is still to be tried

    def passes_for(self, call: Call) -> Passes | None:
        """For another call, if it runs the same kernels."""
        backend = KERNEL_BACKENDS[self.backend]
        configuration = backend.configure(call)
        return backend.plan(call, configuration) if (configuration,) == self.configuration else None


def refusal(name: str, call: Call) -> str | None:
    """Why that kernel backend cannot serve the call, or None if it can."""
    dtype = call.layouts.q.dtype
    if dtype not in KERNEL_DTYPES:
        return f"it computes in float32, bfloat16 and float16, not {dtype}"
    return KERNEL_BACKENDS[name].unavailable(call.device) or KERNEL_BACKENDS[name].declines(call)


def choose(call: Call, requested: str) -> Choice:
    """A forced backend serves the call or raises. `auto` takes the first that can serve it and passes its trial."""
    if requested != "auto":
        if reason := refusal(requested, call):
            raise RefusedError(f"the {requested!r} backend cannot run this {call.op} call: {reason}")
        return _planned(requested, call, KERNEL_BACKENDS[requested].configure(call))

    refusals, faults, settled = [], [], True
    for name in measured.fastest_first(CANDIDATES[call.device.type], call):
        if reason := refusal(name, call):
            refusals.append(f"{name}: {reason}")
            continue
        configuration = KERNEL_BACKENDS[name].configure(call)
        key = name, call.device, configuration
        if name not in _TRUSTED and key not in _faults:
            if call.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                refusals.append(f"{name}: its kernels cannot be tried during graph capture, so warm up first")
                settled = False
                continue
            _faults[key] = trial.fault(KERNEL_BACKENDS[name], call, configuration)
        if fault := _faults.get(key):
            faults.append(f"{name}: {fault}")
            continue
        if faults:
            _warn_once(f"weaver uses the {name} backend for some calls ({'; '.join(faults)}); see `weaver check`")
        return _planned(name, call, configuration)._replace(settled=settled)
    reasons = "; ".join(faults + refusals)
    _warn_once(f"weaver has no kernel for this call and uses the slower torch backend ({reasons}); see `weaver info`")
    return Choice("torch", settled=settled)


def forget_trials() -> None:
    """Try every configuration, and give every warning, anew."""
    _faults.clear()
    _warn_once.cache_clear()


def _planned(name: str, call: Call, configuration: Hashable) -> Choice:
    return Choice(name, (configuration,), KERNEL_BACKENDS[name].plan(call, configuration))


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=8)
