"""Each piece of work here would take minutes, so a test ends only if Ctrl-C stops it."""

import os
import signal
import subprocess

import numpy as np
import pytest

from mlxgp_pymc.logic.inference import feasible_world, sat
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes
from tests.logic.networks import complete_pairs, pairwise


def seat(people, seats=13):
    differ = ~np.eye(seats, dtype=bool)
    return feasible_world(
        pairwise(complete_pairs(people), np.zeros((people, seats)), np.inf, differ)
    )


def add_to_a_large_clique(tables):
    cardinalities, nothing = np.full(20, 2), np.zeros(tables, dtype=np.int64)
    clique = Scopes.packed(cardinalities, np.array([0, 20]), np.arange(20))
    nesting = Nesting(cardinalities, Scopes.singles(nothing, nothing), clique, nothing)
    return nesting.add(np.ones(2), np.zeros(2**20))


@pytest.mark.parametrize(("work", "size"), [(seat, 14), (add_to_a_large_clique, 10**6)])
def test_ctrl_c_stops_the_work_every_time(work, size, monkeypatch):
    monkeypatch.setattr(sat, "FEW_CONFLICTS", 10**9)
    before = work(3)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for _ in range(2):
            command = ["sh", "-c", f"sleep 0.3; kill -INT {os.getpid()}"]
            with subprocess.Popen(command), pytest.raises(KeyboardInterrupt):
                work(size)
    finally:
        signal.signal(signal.SIGINT, handler)
    np.testing.assert_array_equal(work(3), before)
