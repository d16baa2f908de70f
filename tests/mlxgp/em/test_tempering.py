"""Noise that oscillates comes in bursts, which are no regimes."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.em.tempering import _inflation
from models import regimes

ALTERNATING, PERIOD_3 = [1, 0.7], [1, 0.8, 0.64]


def noise(polynomial, n_rows=1000, seed=0):
    shocks = np.random.default_rng(seed).normal(size=n_rows + 50)
    return signal.lfilter([1], polynomial, shocks)[50:]


def model(y, **options):
    return mx.MLxGP(pd.DataFrame({"t": np.arange(len(y)), "y": y}), "t", "y", 2, **options)


def test_the_inflation_is_that_of_the_variance_of_a_sum_of_squares():
    blocks = noise(ALTERNATING, 1_000_000).reshape(-1, 200)
    found = (blocks**2).sum(axis=1).var() / (200 * 2 * blocks.var() ** 2)
    assert _inflation(blocks.ravel()) == pytest.approx(found, rel=0.06)
    assert _inflation(noise([1])) == 1


@pytest.mark.parametrize("polynomial", [ALTERNATING, PERIOD_3])
def test_bursts_are_no_changes(polynomial):
    y = noise(polynomial)
    assert len(model(y, levels=False).fit().change_points()) > 10
    fit = model(y).fit()
    assert fit.change_points().empty
    assert "The noise oscillates" in repr(fit)


@pytest.mark.parametrize("seed", range(3))
def test_true_regimes_are_found_under_a_strong_resonance(seed):
    truth = np.arange(1000) // 250 % 2
    y = noise([1, -1.18, 0.9], seed=seed) * (1 + 1.5 * truth)
    assert regimes.share_right(model(y).fit(), pd.Series(truth), relabel=True) > 0.9


def test_every_path_keeps_the_tempering(tmp_path):
    given = model(noise(ALTERNATING))
    fit = given.fit()
    fit.save(tmp_path / "fit.nc")
    sampled = given.sample(40, tune=30, chains=1, random_seed=0, quiet=True)
    others = [mx.load(tmp_path / "fit.nc"), fit.apply(given.data[:100]), sampled]
    others.append(given.result_from(sampled.idata))
    assert {each.problem.tempering for each in others} == {fit.problem.tempering}
    assert fit.problem.tempering < 0.5
    assert not (sampled.change_points()["probability"] > 0.9).any()
    mx.compare(fit, sampled)
