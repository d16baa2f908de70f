"""Keep work within the machine's memory and threads."""

from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import psutil
from threadpoolctl import ThreadpoolController

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
TRIFLE = 1e7  # bytes that are not worth asking the system about


def require_memory(estimate: float, work: str, remedy: str) -> None:
    """Refuse `work` before it starts if its `estimate`, in bytes, exceeds the free memory."""
    if estimate > TRIFLE and estimate > (free := _free_bytes()):
        raise MemoryError(
            f"{work} needs about {estimate / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
            f"{remedy}"
        )


def _free_bytes() -> float:
    """The least of what the machine, a container's limit and `ulimit -v` leave."""
    process, room = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    if CONTAINER_LIMIT.exists() and (limit := CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(limit) - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        room.append(cap - used.vms)
    return min(room)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Run BLAS on one thread: faster on small matrices, and the same sums on any worker."""
    return _thread_pools().limit(limits=1, user_api="blas")
