"""Let Ctrl-C stop a compiled loop whose length has no bound."""

from collections.abc import Callable

from numba import types
from numba.extending import overload

_check_signals = types.ExternalFunction("PyErr_CheckSignals", types.intc())
_pending_error = types.ExternalFunction("PyErr_Occurred", types.intp())


def interrupted() -> bool:
    """Whether Ctrl-C was pressed. The compiled function must then return, and `jit` raises it."""
    return False


@overload(interrupted)
def _compiled() -> Callable[[], bool]:
    return lambda: _pending_error() != 0 or _check_signals() != 0
