"""Independent jobs through joblib, with results that do not depend on the workers."""

from collections.abc import Callable, Sequence

from joblib import Parallel, delayed, parallel_config, wrap_non_picklable_objects
from joblib.parallel import get_active_backend

from mlxgp_pymc.progress import progress_bars, track
from mlxgp_pymc.resources import one_blas_thread


def map_jobs[Item, Answer](
    work: Callable[[Item], Answer],
    items: Sequence[Item],
    description: str,
    n_jobs: int | None = None,
) -> list[Answer]:
    """`work` on each item, in order. By default the caller's `parallel_config` decides where."""
    backend, _ = get_active_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    # Memory-mapped arrays are read-only, for which numba would compile everything again.
    workers = Parallel(n_jobs, return_as=return_as, max_nbytes=None)
    portable = wrap_non_picklable_objects(work, keep_wrapper=False)  # kernels may be lambdas
    answers = workers(delayed(_job)(portable, item) for item in items)
    return list(track(answers, description, total=len(items)))


def _job[Item, Answer](work: Callable[[Item], Answer], item: Item) -> Answer:
    with one_blas_thread(), parallel_config("sequential"), progress_bars(False):
        return work(item)
