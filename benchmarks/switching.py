"""Several outputs, counts, trends and new recordings, beside hmmlearn and ruptures.

MLXGP_MOTION_CAPTURE may name a CSV file of `recording`, `frame`, angles `a` to `d` and `activity`.
"""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM
from sklearn.metrics import adjusted_rand_score

import mlxgp_pymc as mx
from benchmarks.harness import report, timed
from case_studies import loaders
from case_studies.common import peers, segmentation_scores
from models import change_points, office

type Rows = Iterator[dict[str, object]]

PLAIN = mx.Expert(amplitude=0)
ANGLES = ["a", "b", "c", "d"]


def labels(result: mx.MLxGPResult) -> np.ndarray:
    return result.assignments.to_numpy().argmax(axis=1)


def with_copies(data: pd.DataFrame, outputs: list[str]) -> pd.DataFrame:
    return data.join(data[outputs].add_prefix("same_"))


def kinds(outputs: list[str]) -> dict[str, mx.Expert]:
    """The second regresses each output on copies of the earlier ones: a full covariance."""
    earlier = {name: [f"same_{other}" for other in outputs[:i]] for i, name in enumerate(outputs)}
    chained = mx.Expert(amplitude=0, linear=earlier)
    return {"plain": PLAIN, "plain, correlated": chained, "GP": mx.Expert()}


def occupancy() -> Rows:
    recordings = office.recordings(loaders.occupancy())
    training = recordings.pop("training")
    for covariance in ("diag", "full"):
        occupied = peers.hmm_with_closed_hours(training, office.SENSORS, covariance)
        right = {n: ((occupied(r) > 0.5) == r["Occupancy"]).mean() for n, r in recordings.items()}
        yield {"model": f"hmmlearn, {covariance}", **right}
    training = with_copies(training, office.SENSORS)
    recordings = {name: with_copies(rows, office.SENSORS) for name, rows in recordings.items()}
    for name, expert in kinds(office.SENSORS).items():
        experts = {"Empty": expert, "Occupied": expert}
        fit = mx.MLxGP(training, "date", office.SENSORS, experts, office.RULES).fit()
        right = {n: (labels(fit.apply(r)) == r["Occupancy"]).mean() for n, r in recordings.items()}
        yield {"model": name, **right}


def motion(path: str) -> Rows:
    for name, rows in pd.read_csv(path).groupby("recording"):
        count, found = rows["activity"].nunique(), {}
        data = with_copies(rows, ANGLES)
        for kind, expert in kinds(ANGLES).items():
            experts = {f"E{k}": expert for k in range(count)}
            model = mx.MLxGP(data, "frame", ANGLES, experts, "30 expert(e, t) => expert(e, t+1)")
            found[kind] = labels(model.fit())
        hmm = GaussianHMM(count, "full", n_iter=100, random_state=0).fit(rows[ANGLES])
        found["hmmlearn"] = hmm.predict(rows[ANGLES])
        scores = {kind: adjusted_rand_score(rows["activity"], z) for kind, z in found.items()}
        yield {"recording": name, **scores}


def one_off_changes() -> Rows:
    turing, scores = loaders.turing_series(), dict[str, list[tuple[float, float]]]()
    for name, rows in turing.series.groupby("series"):
        marked = segmentation_scores.by_annotator(turing.annotations.query(f"series == {name!r}"))
        ours = change_points.model(rows, "t", "y").fit().change_points()["at"].tolist()
        for method, found in {"recipe": ours, "PELT": peers.pelt(rows["y"]), "none": []}.items():
            covering = segmentation_scores.covering(marked, found, len(rows))
            scores.setdefault(method, []).append((covering, segmentation_scores.f1(marked, found)))
    for method, own in scores.items():
        covering, f1 = np.mean(own, axis=0)
        yield {"method": method, "covering": covering, "F1": f1}


def simulated(n_rows: int, n_outputs: int = 1, seed: int = 0) -> pd.DataFrame:
    """Three levels, two deviations apart, with stretches of 100 rows on average."""
    rng = np.random.default_rng(seed)
    z = np.cumsum((rng.random(n_rows) < 0.01) * rng.integers(1, 3, n_rows))[:, None] % 3
    return pd.DataFrame(rng.normal(2 * z, 1 + 0.2 * z, (n_rows, n_outputs))).add_prefix("y")


def fitted(data: pd.DataFrame, **options: str) -> mx.MLxGPResult:
    experts = dict.fromkeys("ABC", PLAIN)
    return mx.MLxGP(data.reset_index(), "index", list(data), experts, **options).fit()


def speed(n_rows: int = 100_000, starts: int = 4) -> Rows:
    """hmmlearn runs from several starts, since it does not always reach the best optimum."""
    fitted(simulated(1000))
    for n_outputs in (1, 4):
        data = simulated(n_rows, n_outputs)
        fit = timed(partial(fitted, data))
        applied = timed(partial(fit.value.apply, data.reset_index()))
        yield {"model": "plain", "outputs": n_outputs, "fit": fit.seconds, "apply": applied.seconds}
    y = simulated(n_rows).to_numpy()
    for seed in range(starts):
        hmm = timed(partial(GaussianHMM(3, n_iter=200, random_state=seed).fit, y))
        found = {"fit": hmm.seconds, "log likelihood": f"{hmm.value.score(y):,.0f}"}
        yield {"model": f"hmmlearn, start {seed}", "outputs": 1, **found}
    evidence = fitted(simulated(n_rows), likelihood="normal").log_evidence
    yield {"model": "plain, Normal: its evidence", "log likelihood": f"{evidence:,.0f}"}


if __name__ == "__main__":
    report("Occupancy: share of rows right in other recordings", occupancy())
    if path := os.environ.get("MLXGP_MOTION_CAPTURE"):
        report("Motion capture: adjusted Rand index", motion(path))
    report("One-off changes", one_off_changes())
    report("CPU seconds on 100,000 simulated rows, the model's construction included", speed())
