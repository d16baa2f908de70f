"""`sample`'s options, Ctrl-C at each stage of it, and threads."""

import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.mcmc.chain import MarkovChain
from tests.mlxgp.mcmc import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*(not converged|too few draws|fork)")


def posterior(model, **options):
    defaults = {"tune": 5, "chains": 1, "random_seed": 0, "quiet": True}
    return model.sample(20, **defaults | options).sampled["posterior"].to_dataset()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"draws": 0}, "draws must be a whole number"),
        ({"var_names": ["expert"]}, "needs every variable"),
        ({"return_inferencedata": False}, "DataTree"),
        ({"nuts_sampler": "nutpie"}, "discrete"),
        ({"step": []}, r"build\(\)"),
        ({"target_accept": 0.9}, "tunes NUTS"),
        ({"core": 2}, "no option 'core'.*cores"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_work(options, cause, monkeypatch):
    monkeypatch.delattr("mlxgp_pymc.mlxgp.mcmc.run.estimate")
    with pytest.raises((ValueError, TypeError), match=cause):
        tiny.model().sample(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"var_names": ["atoms", "expert", "High_mean"]},
        {"discard_tuned_samples": False},
        {"nuts_sampler": "pymc", "compile_kwargs": {"mode": "FAST_COMPILE"}},
        {"idata_kwargs": {"include_transformed": True}, "compute_convergence_checks": True},
    ],
)
def test_other_options_leave_the_draws_as_they_are(options):
    model = tiny.model(High_mean=pm.Normal.dist(1, 1))
    xr.testing.assert_equal(posterior(model, **options), posterior(model))


def interrupted_at(index, by_signal=False, **options):
    def callback(trace, draw):
        if draw.chain == 0 and draw.draw_idx == index:
            if not by_signal:
                raise KeyboardInterrupt
            signal.raise_signal(signal.SIGINT)

    return tiny.model().sample(5000, tune=20, quiet=True, callback=callback, **options)


@pytest.mark.parametrize(
    ("chains", "cores", "by_signal"), [(1, 1, False), (3, 1, False), (3, 1, True), (2, 2, False)]
)
def test_ctrl_c_ends_every_chain_and_returns_the_draws_so_far(chains, cores, by_signal):
    result = interrupted_at(59, by_signal, chains=chains, cores=cores)
    assert len(result.worlds()) == 40 if cores == 1 else 40 <= len(result.worlds()) < 10_000
    assert "stopped early" in result.notes()[0]


@pytest.mark.parametrize("discard", [True, False])
def test_ctrl_c_during_warm_up_is_a_keyboard_interrupt(discard):
    with pytest.raises(KeyboardInterrupt, match="before its first draw"):
        interrupted_at(5, cores=1, discard_tuned_samples=discard)


def fail_as_numba_does(monkeypatch, sweep):
    """numba reports a Ctrl-C that comes as it returns an array as the cause of a SystemError."""
    calls, original = count(), MarkovChain.sweep

    def failing(chain):
        if next(calls) == sweep:
            raise SystemError from KeyboardInterrupt()
        return original(chain)

    monkeypatch.setattr(MarkovChain, "sweep", failing)


def test_ctrl_c_within_compiled_code_is_no_system_error(monkeypatch):
    model = tiny.model(High_mean=pm.Normal.dist(1, 1))
    before = posterior(model)
    fail_as_numba_does(monkeypatch, sweep=2)  # in a pilot run
    with pytest.raises(KeyboardInterrupt):
        posterior(model)
    fail_as_numba_does(monkeypatch, sweep=200)
    assert 0 < len(model.sample(500, tune=5, chains=1, quiet=True).worlds()) < 200
    xr.testing.assert_equal(posterior(model), before)


def test_ctrl_c_during_the_diagnostics_keeps_the_draws(monkeypatch):
    def interrupt(watched):
        raise KeyboardInterrupt

    monkeypatch.setattr("mlxgp_pymc.mlxgp.mcmc.result.diagnose", interrupt)
    assert posterior(tiny.model()).sizes["draw"] == 20


@pytest.mark.parametrize("kernel", [pm.gp.cov.Matern52, pm.gp.cov.Cosine])
def test_threads_sample_and_build_one_model_as_one_thread_does(kernel):
    experts = dict.fromkeys(["Low", "High"], mx.Expert(kernel, amplitude=0.5, noise=0.3))
    model, mode = mx.MLxGP(tiny.DATA, "x", "y", experts, tiny.RULES), pytensor.config.mode

    def work(seed):
        return posterior(model, random_seed=seed, chains=2), model.build().initial_point()

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(work, range(2)))
    assert pytensor.config.mode == mode
    for (draws, start), (expected, expected_start) in zip(
        together, map(work, range(2)), strict=True
    ):
        xr.testing.assert_equal(draws, expected)
        np.testing.assert_equal(start, expected_start)
