"""MLxGP's sampler on the motorcycle data, against the same model written by hand in PyMC.

Both are scored by the smallest bulk ESS over hyperparameters and change points, per CPU second of
the whole call, and by the largest error in the change points' cumulative distributions. Then the
default `sample` is run on any series that `mlxgp_regimes` is given, and compared with `fit`.
"""

import argparse
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

import mlxgp_pymc as mx
from benchmarks.harness import report, timed
from benchmarks.mlxgp_regimes import labelled_series
from tests.mlxgp.mcmc import motorcycle


def by_hand(draws: int, seed: int) -> xr.Dataset:
    """Two discrete change points and marginal GPs, under PyMC's default steps."""
    data = mx.datasets.motorcycle()
    times, site = np.unique(data["times"], return_inverse=True)
    x = (data[["times"]] - times.mean()).to_numpy()
    with pm.Model():
        impact = pm.DiscreteUniform("first_of_impact", 1, len(times) - 2, initval=len(times) // 3)
        after = pm.DiscreteUniform("first_of_after", 2, len(times) - 1, initval=2 * len(times) // 3)
        pm.Potential("in_order", pt.switch(impact < after, 0.0, -np.inf))
        phase = pt.ge(site, impact).astype(int) + pt.ge(site, after)
        value = {
            name: pm.LogNormal(name, *prior, shape=3) for name, prior in motorcycle.PRIORS.items()
        }
        covariance = pt.diag(value["noise"][phase] ** 2)
        for k in range(3):
            kernel = value["amplitude"][k] ** 2 * pm.gp.cov.ExpQuad(1, value["lengthscale"][k])
            covariance += kernel(x) * pt.outer(pt.eq(phase, k), pt.eq(phase, k))
        pm.MvNormal("accel", np.full(len(x), motorcycle.MEAN), covariance, observed=data["accel"])
        idata = pm.sample(draws, tune=draws, chains=4, cores=1, random_seed=seed, quiet=True)
    return idata["posterior"].to_dataset()


def ours(draws: int, seed: int) -> xr.Dataset:
    result = motorcycle.model().sample(draws, cores=1, random_seed=seed, quiet=True)
    posterior = result.idata["posterior"].to_dataset()
    return posterior.drop_vars("expert").assign(motorcycle.change_points(posterior["expert"]))


def measure(sampler: Any, draws: int, seed: int) -> dict[str, Any]:
    posterior, seconds, _ = timed(lambda: sampler(draws, seed))
    ess = min(float(values.min()) for values in az.ess(posterior).values())
    return {
        "sampler": sampler.__name__.replace("_", " "),
        "seed": seed,
        "CPU s": seconds,
        "smallest ESS": ess,
        "ESS per second": ess / seconds,
        "largest R-hat": max(float(values.max()) for values in az.rhat(posterior).values()),
        "CDF error": motorcycle.cdf_error(posterior),
    }


def on_a_series(name: str, model: mx.MLxGP) -> dict[str, Any]:
    result, seconds, _ = timed(lambda: model.sample(cores=1, random_seed=1, quiet=True))
    fitted, sampled = (r.assignments.to_numpy().argmax(axis=1) for r in (model.fit(), result))
    return {
        "series": name,
        "CPU s": seconds,
        "converged": result.converged,
        "smallest ESS": result.diagnostics["ess_bulk"].min(),
        "agrees with fit": max(np.mean(fitted == sampled), np.mean(fitted != sampled)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline-draws", type=int, default=500)
    rows = [measure(ours, 1000, seed) for seed in range(1, 6)]
    baseline = measure(by_hand, parser.parse_args().baseline_draws, 1)
    for row in rows:
        row["times the baseline"] = row["ESS per second"] / baseline["ESS per second"]
    report("Sampling the motorcycle model", [*rows, baseline])
    if series := [on_a_series(name, case.model) for name, case in labelled_series(None)]:
        report("Sampling real series with two experts", series)
