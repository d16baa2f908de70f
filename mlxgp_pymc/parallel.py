"""Independent jobs through joblib, with results that do not depend on the workers."""

from collections.abc import Callable, Sequence

from joblib import Parallel, delayed, parallel_config

from mlxgp_pymc.progress import track
from mlxgp_pymc.resources import one_blas_thread


def map_jobs[Item, Answer](
    work: Callable[[Item], Answer],
    items: Sequence[Item],
    description: str,
    show: bool,
    n_jobs: int | None = None,
) -> list[Answer]:
    """`work` on each item, in order. By default the caller's `parallel_config` decides where."""
    # Memory-mapped arrays are read-only, for which numba would compile everything again.
    workers = Parallel(n_jobs, return_as="generator", max_nbytes=None)
    answers = workers(delayed(_job)(work, item) for item in items)
    return list(track(answers, description, total=len(items), show=show))


def _job[Item, Answer](work: Callable[[Item], Answer], item: Item) -> Answer:
    with one_blas_thread(), parallel_config("sequential"):
        return work(item)
