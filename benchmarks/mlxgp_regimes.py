"""Whether MLxGP finds the right regimes, and knows when it may be wrong.

`MLXGP_LABELLED_SERIES` names a CSV file of real series with two regimes, whose columns are
`series`, `t`, `y` and `truth`. Without it, only simulated data is used.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import signal
from scipy.optimize import linear_sum_assignment

import mlxgp_pymc as mx
from benchmarks.harness import report
from mlxgp_pymc.mlxgp.em.em import EM
from models import regimes

RULES = {"default rule": None, "weight 4": regimes.PERSISTENCE}


class Case(NamedTuple):
    model: mx.MLxGP
    truth: np.ndarray


def simulated(seed: int) -> Case:
    """Two to four experts, with hyperparameters as spread as the default priors are.

    A third of the models learn the persistence, a third are told it, and a third also have priors
    on the means.
    """
    rng = np.random.default_rng([seed, 13])
    n_experts, n_rows = rng.choice([2, 2, 3, 3, 4]), rng.choice([100, 200, 400, 800])
    duration, means = rng.choice([15, 30, 60]), rng.normal(size=n_experts)
    x = np.arange(n_rows) if rng.random() < 0.6 else np.sort(rng.uniform(0, n_rows, n_rows))
    turns = (rng.random(n_rows) < 1 / duration) * rng.integers(1, n_experts, n_rows)
    truth, y = (rng.integers(n_experts) + np.cumsum(turns)) % n_experts, np.zeros(n_rows)
    for k, mean in enumerate(means):
        noise, amplitude, lengthscale = rng.lognormal([-1.5, -0.5, 3.0], [1.5, 1.5, 1.3])
        d = np.sqrt(5) * np.abs(np.subtract.outer(*[x[truth == k]] * 2)) / lengthscale
        covariance = amplitude**2 * (1 + d + d**2 / 3) * np.exp(-d) + noise**2 * np.eye(len(d))
        y[truth == k] = mean + np.linalg.cholesky(covariance) @ rng.normal(size=len(d))
    weight = np.log((duration - 1) * (n_experts - 1))
    rules = f"{weight:.3f} expert(e, t) => expert(e, t+1)" if seed % 3 else None
    priors = [pm.Normal.dist(rng.normal(m, 0.3), 0.3) if seed % 3 == 2 else None for m in means]
    experts = {f"E{k}": mx.Expert(mean=prior) for k, prior in enumerate(priors)}
    return Case(mx.MLxGP(pd.DataFrame({"x": x, "y": y}), "x", "y", experts, rules), truth)


def labelled_series(rules: str | None) -> Iterator[tuple[str, Case]]:
    if path := os.environ.get("MLXGP_LABELLED_SERIES"):
        for name, rows in pd.read_csv(path).groupby("series"):
            yield str(name), Case(mx.MLxGP(rows, "t", "y", 2, rules), rows["truth"].to_numpy())


def is_right(probabilities: np.ndarray, case: Case) -> np.ndarray:
    """For each row, under the best naming of the experts."""
    found, n_experts = probabilities.argmax(axis=1), probabilities.shape[1]
    overlap = np.bincount(found * n_experts + case.truth, minlength=n_experts**2)
    return linear_sum_assignment(-overlap.reshape(n_experts, -1))[1][found] == case.truth


def from_the_truth(case: Case) -> np.ndarray:
    """(sites, experts) what EM makes of the true regimes."""
    em = EM(replace(case.model.problem, levels=False))
    state = em.begin(case.truth, em.e_step)
    while not state.settled and state.iterations < 200:
        state = em.step(state)
    return state.weights


def calibration(n_problems: int = 200) -> list[dict[str, object]]:
    scores, claims, covered = [], [], []
    for case in map(simulated, range(n_problems)):
        fit = case.model.fit(progressbar=False)
        right = is_right(fit.site_probabilities, case)
        started_true = is_right(from_the_truth(case), case).mean()
        scores.append([right.mean(), started_true, not fit.problem.levels, fit.converged])
        if len({process.definition for process in fit.problem.processes}) > 1:
            right = fit.site_probabilities.argmax(axis=1) == case.truth  # so names count too
        claims.append(right[fit.site_probabilities.max(axis=1) >= 0.99])
        changes = case.model.data["x"].to_numpy()[1:][np.diff(case.truth) != 0]
        for lower, upper in fit.change_points()[["lower", "upper"]].to_numpy():
            covered.append(((changes >= lower) & (changes <= upper)).any())
    names = "rows right", "from the truth", "paper's model kept", "converged"
    found = dict(zip(names, np.mean(scores, axis=0), strict=True))
    found["right if 99% sure"] = np.concatenate(claims).mean()
    return [found | {"95% intervals with a change": np.mean(covered)}]


def noise(n_series: int = 40) -> list[dict[str, object]]:
    """The share of autoregressive series that get a change above 0.9."""
    kinds = {f"AR(1), {c}": [1, -c] for c in (-0.75, 0.0, 0.5, 0.9, 0.95, 0.98)}
    kinds |= {f"period {p}": [1, -1.7 * np.cos(2 * np.pi / p), 0.85**2] for p in (3.5, 5, 8)}
    table = []
    for n_rows in (300, 1000):
        found: dict[str, object] = {"rows": n_rows}
        shocks = np.random.default_rng(0).normal(size=(n_series, 200 + n_rows))
        for name, polynomial in kinds.items():
            series = signal.lfilter([1], polynomial, shocks)[:, 200:]
            frames = (pd.DataFrame({"t": range(n_rows), "y": y}) for y in series)
            fits = (mx.MLxGP(frame, "t", "y", 2).fit(progressbar=False) for frame in frames)
            found[name] = np.mean([(f.change_points()["probability"] > 0.9).any() for f in fits])
        table.append(found)
    return table


def real() -> list[dict[str, object]]:
    from hmmlearn.hmm import GaussianHMM

    table: dict[str, dict[str, float]] = {}
    for column, rules in RULES.items():
        for name, case in labelled_series(rules):
            fit = case.model.fit(progressbar=False)
            table.setdefault(name, {})[column] = is_right(fit.site_probabilities, case).mean()
    for name, case in labelled_series(None):
        y = case.model.data[["y"]].to_numpy()
        y = (y - y.mean()) / y.std()
        tries = (GaussianHMM(2, n_iter=100, random_state=seed).fit(y) for seed in range(4))
        best = max(tries, key=lambda hmm: hmm.score(y))
        table[name]["Gaussian HMM"] = is_right(best.predict_proba(y), case).mean()
    if table:
        table["mean"] = pd.DataFrame(table).mean(axis=1).to_dict()
    return [{"series": name, **scores} for name, scores in table.items()]


if __name__ == "__main__":
    report("Problems simulated from the model", calibration())
    report("Changes found in noise", noise())
    report("Share of rows right in real series, with names alone", real())
