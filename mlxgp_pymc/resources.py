"""Keep work within the machine's memory and threads."""

from contextlib import AbstractContextManager
from functools import cache

import psutil
from threadpoolctl import ThreadpoolController


def require_memory(estimate: float, work: str, remedy: str) -> None:
    """Refuse `work` before it starts if its `estimate`, in bytes, exceeds the free memory."""
    free = psutil.virtual_memory().available
    if estimate > free:
        raise MemoryError(
            f"{work} needs about {estimate / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
            f"{remedy}"
        )


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Run BLAS on one thread: faster on small matrices, and the same sums on any worker."""
    return _thread_pools().limit(limits=1, user_api="blas")
