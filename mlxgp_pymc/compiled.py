"""Compile loops with numba, so that Ctrl-C inside them is still a `KeyboardInterrupt`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core.registry import CPUDispatcher

type Function = Callable[..., Any]


def jit(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, cached on disk. Ctrl-C takes effect on return, so keep each call short."""

    def compile_lazily(function: Function) -> Function:
        dispatcher = numba.njit(cache=True, **options)(function)
        if isinstance(dispatcher, CPUDispatcher):  # not so under NUMBA_DISABLE_JIT
            dispatcher.__class__ = _Dispatcher
        return dispatcher

    return compile_lazily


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


def _raise_interrupt_behind(error: BaseException) -> None:
    """numba runs Python to wrap the arrays that it returns, and hides an interrupt met there."""
    cause = error.__cause__
    while cause is not None:
        if isinstance(cause, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        cause = cause.__cause__
