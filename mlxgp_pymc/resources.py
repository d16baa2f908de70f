"""Keep work within the machine's memory and threads."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psutil
from threadpoolctl import ThreadpoolController

TRIFLE = 1e7  # bytes that are not worth asking the system about
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, in versions 2 and 1: the file with the limit, and the count of memory that
# cannot be reclaimed.
CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def require_memory(estimate: float, work: str, remedy: str) -> None:
    """Refuse `work` before it starts if its `estimate`, in bytes, exceeds the free memory."""
    if estimate > TRIFLE and estimate > (free := _free_bytes()):
        raise MemoryError(
            f"{work} needs about {estimate / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
            f"{remedy}"
        )


def _free_bytes() -> float:
    """The least of what the machine, a container's limits and `ulimit -v` leave."""
    process, room = psutil.Process(), [psutil.virtual_memory().available, *_room_in_cgroups()]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        room.append(cap - process.memory_info().vms)
    return min(room)


def _room_in_cgroups() -> Iterator[int]:
    """The bytes left under each limit on this process's control group, or on one above it."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller not in CGROUP_NAMES:
            continue
        limit_name, used_name = CGROUP_NAMES[controller]
        group = Path(own.lstrip("/"))
        for folder in (CGROUP_ROOT / controller / each for each in (group, *group.parents)):
            limit = folder / limit_name
            if limit.exists() and (most := limit.read_text().strip()).isdigit():
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int(most) - int(counts.get(used_name, 0))


class _SharedLimit:
    """BLAS has one thread count for the whole process, so the last thread out restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._restore = threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._restore.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore.close()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


# One BLAS thread is faster on small matrices, and gives the same sums on any worker.
one_blas_thread = _SharedLimit().held
