"""Let Ctrl-C stop a compiled loop whose length has no bound."""

from collections.abc import Callable

from numba import types
from numba.extending import overload

_check_signals = types.ExternalFunction("PyErr_CheckSignals", types.intc())


def interrupted() -> bool:
    """Whether Ctrl-C was pressed. The compiled function must then return, and `jit` raises it.

    It is true only once, so call it from a function that Python itself has called.
    """
    return False


@overload(interrupted)
def _compiled() -> Callable[[], bool]:
    return lambda: _check_signals() != 0
