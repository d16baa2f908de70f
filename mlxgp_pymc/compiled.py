"""Compile loops with numba, so that Ctrl-C inside them is still a `KeyboardInterrupt`."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba import types
from numba.core.registry import CPUDispatcher
from numba.extending import overload

type Function = Callable[..., Any]

_check_signals = types.ExternalFunction("PyErr_CheckSignals", types.intc())
_pending_error = types.ExternalFunction("PyErr_Occurred", types.intp())


def jit(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, cached on disk. Ctrl-C takes effect on return, or at `interrupted`.

    A function with `forceinline` is compiled for compiled callers only. Python interprets it.
    """
    is_inlined = options.get("forceinline", False)
    options |= {"cache": True, "no_cfunc_wrapper": True, "no_cpython_wrapper": is_inlined}

    def compile_lazily(function: Function) -> Function:
        dispatcher = numba.njit(**options)(function)
        if isinstance(dispatcher, CPUDispatcher):  # not so under NUMBA_DISABLE_JIT
            dispatcher.__class__ = _Inlined if is_inlined else _Dispatcher
        return dispatcher

    return compile_lazily


def interrupted() -> bool:
    """Whether Ctrl-C was pressed. A compiled loop must then return, and `jit` raises it."""
    return False


@overload(interrupted)
def _interrupted_when_compiled() -> Callable[[], bool]:
    return lambda: _pending_error() != 0 or _check_signals() != 0


@contextmanager
def interruptible() -> Iterator[None]:
    """Give a `KeyboardInterrupt` for Ctrl-C in code that others compile, such as PyTensor."""
    try:
        yield
    except Exception as error:
        _raise_interrupt_behind(error)
        raise


class _Dispatcher(CPUDispatcher):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return super().__call__(*arguments, **named)
        except Exception as error:
            _raise_interrupt_behind(error)
            raise

    def compile(self, sig: Any) -> Any:
        """numba's many small objects would set off full collections, each through all of PyMC."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(sig)
        finally:
            if was_collecting:
                gc.enable()


class _Inlined(_Dispatcher):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.py_func(*arguments, **named)


def _raise_interrupt_behind(error: BaseException) -> None:
    """numba runs Python to wrap the arrays that it returns, and hides an interrupt met there."""
    cause = error.__cause__
    while cause is not None:
        if isinstance(cause, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        cause = cause.__cause__
