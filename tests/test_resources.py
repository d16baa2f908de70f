import subprocess
import sys

import pytest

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
