import pytest
from joblib import parallel_config

from mlxgp_pymc.parallel import map_jobs


@pytest.mark.parametrize("backend", ["sequential", "threading", "multiprocessing", "loky"])
def test_every_backend_runs_a_lambda_in_order(backend):
    with parallel_config(backend, n_jobs=2):
        assert map_jobs(lambda n: n * n, range(5), "Squaring") == [0, 1, 4, 9, 16]
