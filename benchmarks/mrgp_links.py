"""MRGP's link prediction on public networks, with default settings.

Besides the loaders' Kinship, it reads two folders of `$MLXGP_DATA`:

- `graphs/NAME.csv`: the columns `a` and `b`, from `Python/data` of github.com/muhanzhang/SEAL.
- `drug-targets/`: `interactions.csv`, `drug_similarity.csv` and `target_similarity.csv`, the
  nuclear receptors of Yamanishi et al. (2008), from github.com/akiyamalab/NRLMFb.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.metrics import average_precision_score

import mlxgp_pymc as mx
from benchmarks.harness import isolated, report, timed
from case_studies import loaders
from mlxgp_pymc.scores import auc

NODES = {"a": "node", "b": "node"}


def calibration_slope(
    trues: np.ndarray, probability: np.ndarray, falses: np.ndarray | None = None
) -> float:
    """The coefficient of the predicted log odds in a logistic regression: 1 if calibrated.

    Each prediction stands for so many `trues` and `falses`, by default one case in all.
    """
    trues = np.asarray(trues, float)
    counts = trues + (1 - trues if falses is None else falses)
    log_odds = special.logit(np.clip(np.asarray(probability), 1e-12, 1 - 1e-12))
    x = np.column_stack([log_odds, np.ones(len(trues))])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        latent = x @ line
        gradient = (counts * special.expit(latent) - trues) @ x
        return counts @ np.logaddexp(0, latent) - trues @ latent, gradient

    return optimize.minimize(loss, [1.0, 0.0], jac=True).x[0]


def deleted_slopes(
    truth: np.ndarray, probability: np.ndarray, deleted: float, asked: tuple[float, float]
) -> dict:
    """The slope on deleted links and non-links, and what it would be if calibrated.

    The model predicts whether a pair is listed, with probability q. If `deleted` links were taken
    out for each one left, an unlisted pair is one of them with probability deleted q / (1 - q).
    That is steeper than q on the scale of log odds. `asked` has the shares of the deleted links,
    and of the non-links, that are predicted.
    """
    probability = np.asarray(probability)
    stands_for = 1 / np.where(truth, *asked)
    is_link = np.minimum(deleted * probability / (1 - probability + 1e-12), 1)
    trues, falses = asked[0] * stands_for * is_link, asked[1] * stands_for * (1 - is_link)
    return {
        "slope": calibration_slope(truth, probability),
        "slope if calibrated": calibration_slope(trues, probability, falses),
    }


def graph_scores(path: Path, seed: int = 0) -> dict:
    """A tenth of the links are deleted, and ranked against up to 20 non-links each."""
    links, rng = pd.read_csv(path), np.random.default_rng(seed)
    size, held_out = links.to_numpy().max() + 1, links.sample(frac=0.1, random_state=seed)
    pairs = pd.DataFrame(
        np.sort(rng.integers(size, size=(20 * len(held_out), 2))), columns=["a", "b"]
    )
    is_link = pd.MultiIndex.from_frame(pairs).isin(list(map(tuple, np.sort(links))))
    asked = pd.concat([held_out, pairs[~is_link & (pairs["a"] < pairs["b"])]])
    relation = mx.Relation(links.drop(held_out.index), NODES, directed=False, unlisted="false")
    nodes = {"node": pd.DataFrame(index=range(size))}
    fit = timed(lambda: mx.MRGP(nodes, {"link": relation}).fit(progressbar=False))
    truth = np.arange(len(asked)) < len(held_out)
    probability = fit.value.predict(asked)["probability"]
    share = (~truth).sum() / (size * (size - 1) / 2 - len(links))
    return {
        "AUC": auc(truth, probability),
        **deleted_slopes(truth, probability, 1 / 9, (1, share)),
        "converged": fit.value.converged,
        "seconds": fit.seconds,
        "peak GB": fit.peak_gb,
    }


def hidden_slope(model: mx.MRGP) -> float:
    """The calibration slope on a random tenth of each target's pairs, made unknown in turn."""
    rng, truths, probabilities = np.random.default_rng(0), [], []
    for target in model.targets:
        rows = model.observations(target)
        hidden = rng.random(len(rows)) < 0.1
        found = model.validation_task(target, None).hold_out(hidden, 0.95, {"progressbar": False})
        truths.append(rows["value"][hidden])
        probabilities.append(found.columns["probability"])
    return calibration_slope(np.concatenate(truths), np.concatenate(probabilities))


def triple_scores(triples: pd.DataFrame) -> dict:
    """Filtered ranks of the heads and tails of the split "test", after training on "train"."""
    fit = timed(
        lambda: mx.MRGP.from_triples(triples[triples["split"] == "train"]).fit(progressbar=False)
    )
    ids = pd.Index(np.unique(triples[["head", "tail"]]))
    pairs = pd.MultiIndex.from_product([ids, ids], names=["head", "tail"]).to_frame(index=False)
    ranks, truths, probabilities = [], [], []
    for name, rows in triples.groupby("relation"):
        if name not in fit.value.model.targets:
            continue
        scores = fit.value.predict(name, pairs)["probability"].to_numpy().reshape(len(ids), -1)
        heads, tails = ids.get_indexer(rows["head"]), ids.get_indexer(rows["tail"])
        is_false, is_test = np.ones(scores.shape, bool), (rows["split"] == "test").to_numpy()
        is_false[heads, tails] = False
        for i, j in zip(heads[is_test], tails[is_test], strict=True):
            for rivals in (scores[i, is_false[i]], scores[is_false[:, j], j]):
                ranks.append(1 + (rivals > scores[i, j]).sum() + (rivals == scores[i, j]).sum() / 2)
        probabilities += [scores[heads[is_test], tails[is_test]], scores[is_false]]
        truths += [np.ones(is_test.sum()), np.zeros(is_false.sum())]
    shares = triples["split"].value_counts(normalize=True)
    deleted, tested = 1 / shares["train"] - 1, shares["test"] / (1 - shares["train"])
    return {
        "MRR": np.mean(1 / np.array(ranks)),
        "hits at 10": np.mean(np.array(ranks) <= 10),
        **deleted_slopes(
            np.concatenate(truths), np.concatenate(probabilities), deleted, (tested, 1)
        ),
        "converged": fit.value.converged,
        "seconds": fit.seconds,
        "peak GB": fit.peak_gb,
    }


def drug_scores(binds: pd.DataFrame, kernels: dict, held_out: str, seeds: int = 3) -> dict:
    """Average precision, as the mean of ten folds of "pairs" or of whole "drugs"."""
    model = mx.MRGP(
        relations={"binds": mx.Relation.from_matrix(binds, between=("drug", "target"))},
        kernels=kernels,
    )
    rows, tables = model.observations(), []
    for seed in range(seeds):
        units = np.arange(len(rows)) if held_out == "pairs" else pd.factorize(rows["drug"])[0]
        folds = np.random.default_rng(seed).permutation(units.max() + 1)[units] % 10
        found = mx.cross_validate(model, folds=folds, progressbar=False)
        tables.append(
            found.predictions.assign(seed=seed, converged=found.by_fold["converged"].all())
        )
    table = pd.concat(tables)
    by_fold = [fold for _, fold in table.groupby(["seed", "fold"]) if fold["is_true"].any()]
    return {
        "average precision": np.mean(
            [average_precision_score(f["is_true"], f["probability"]) for f in by_fold]
        ),
        "slope": calibration_slope(table["is_true"], table["probability"]),
        "predicted over true links": table["probability"].sum() / table["is_true"].sum(),
        "converged": table["converged"].all(),
    }


def graphs(splits: int = 3) -> list[dict]:
    """Means over seeded splits, each in a new process."""
    rows = []
    for path in sorted((loaders.cache_folder() / "graphs").glob("*.csv")):
        scores = pd.DataFrame([isolated(graph_scores, path, seed).value for seed in range(splits)])
        rows.append({"graph": path.stem, **scores.mean(), "converged": scores["converged"].all()})
    return rows


def kinship() -> list[dict]:
    return [isolated(triple_scores, loaders.kinship()).value]


def nuclear_receptors() -> list[dict]:
    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(loaders.cache_folder() / "drug-targets" / f"{name}.csv", index_col=0)

    kernels = {entity: read(f"{entity}_similarity") for entity in ("drug", "target")}
    return [
        {"held out": held_out} | drug_scores(read("interactions"), kernels, held_out)
        for held_out in ("pairs", "drugs")
    ]


def calibration() -> list[dict]:
    """On pairs that are unknown in training, where a calibrated slope is 1."""
    models = {}
    for path in sorted((loaders.cache_folder() / "graphs").glob("*.csv")):
        relation = mx.Relation(pd.read_csv(path), NODES, directed=False, unlisted="false")
        models[path.stem] = mx.MRGP(relations={"link": relation})
    triples = loaders.kinship()
    models["Kinship, training split"] = mx.MRGP.from_triples(triples[triples["split"] == "train"])
    models["Kinship, all triples"] = mx.MRGP.from_triples(triples)
    return [{"data": name, "slope": hidden_slope(model)} for name, model in models.items()]


BENCHMARKS = [graphs, kinship, nuclear_receptors, calibration]

if __name__ == "__main__":
    for benchmark in BENCHMARKS:
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            report(f"MRGP: {benchmark.__name__.replace('_', ' ')}", benchmark())
