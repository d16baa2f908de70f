"""The proposal's correction is right, however poorly it fits and whatever the experts' labels."""

import numpy as np
import pymc as pm
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.mcmc.mixture_proposal import MixtureProposal
from mlxgp_pymc.mlxgp.mcmc.target import Position, TargetDensity, accepts
from tests.mlxgp.mcmc import tiny


def test_a_chain_on_a_known_density_has_its_moments():
    expert = mx.Expert(mean=pm.Normal.dist(), amplitude=1.0, lengthscale=1.0, noise=1.0)
    problem = mx.MLxGP(tiny.DATA, "x", "y", dict.fromkeys("AB", expert), levels=False).problem
    target, rng = TargetDensity(problem, [np.arange(1)] * 2, np.empty(0)), np.random.default_rng(0)
    points = rng.normal([[-0.8], [0.8]], [[0.6], [1.0]], (200, 2, 1))
    draws = [Position(None, None, np.empty(0), list(point)) for point in points]
    draws[:150] = [at._replace(unused=frozenset([1])) for at in draws[:150]]
    proposal, at, visited = MixtureProposal(target, draws, [[0, 1]]), draws[0], []
    counts = []
    for _ in range(30_000):
        new, correction = proposal.propose(rng, at)
        gain = 0.5 * (np.square(at.unconstrained).sum() - np.square(new.unconstrained).sum())
        at = new if accepts(rng, gain + correction) else at
        visited.append(np.ravel(at.unconstrained))
        counts.append(len(at.unused))
    assert np.cov(np.transpose(visited)) == pytest.approx(np.eye(2), abs=0.12)
    assert np.mean(visited, axis=0) == pytest.approx([0, 0], abs=0.12)
    assert np.mean(counts) == pytest.approx(2 / 3, abs=0.04)  # the three sets are equally likely
