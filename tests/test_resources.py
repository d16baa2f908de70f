import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from mlxgp_pymc import resources

CAPPED = """
import resource, psutil, mlxgp_pymc as mx
from models import regimes

model = mx.MLxGP(regimes.simulate_series(20_000), "time", "value", ["A", "B"])
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, -1))
model.fit(solver="dense")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_work_beyond_a_memory_cap_is_refused_with_its_estimate(pytestconfig):
    command = [sys.executable, "-c", CAPPED]
    ended = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert "20,000 points needs about 19.2 GB, and 1.0 GB is free" in ended.stderr


@pytest.mark.parametrize(
    ("own", "limited", "limit_name", "used_name"),
    [
        ("0::/", "", "memory.max", "anon"),
        ("0::/jobs/7/step", "jobs/7", "memory.max", "anon"),
        ("4:memory:/jobs/7\n0::/", "memory/jobs/7", "memory.limit_in_bytes", "total_rss"),
        ("4:memory:/seen/only/outside", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_container_s_limit_is_respected(
    own, limited, limit_name, used_name, tmp_path, monkeypatch
):
    (tmp_path / "own").write_text(f"7:cpu,cpuacct:/\n{own}\n")
    (tmp_path / limited).mkdir(parents=True, exist_ok=True)
    (tmp_path / limited / limit_name).write_text("500000000\n")
    (tmp_path / limited / "memory.stat").write_text(f"cache 100000000\n{used_name} 300000000\n")
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    resources.require_memory(1.9e8, "This", "")
    with pytest.raises(MemoryError, match=r"0\.2 GB is free"):
        resources.require_memory(2.1e8, "This", "")


def test_overlapping_work_keeps_one_blas_thread_until_the_last_ends():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = resources.one_blas_thread(), resources.one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == {2}
