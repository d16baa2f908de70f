"""MRGP's accuracy on public data, as means over seeded splits, with default settings."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

import mlxgp_pymc as mx
from benchmarks.harness import report
from case_studies import loaders
from mlxgp_pymc.scores import auc, rmse
from models import movielens, nations, webkb

STRUCTURES = ("auto", "paper")
FEW_RATINGS = 5


def _summary(scores: list[float]) -> str:
    """The mean and its standard error."""
    return f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1) / np.sqrt(len(scores)):.3f}"


def _label_auc(model: mx.MRGP, truth: pd.Series) -> float:
    """The AUC on the entities of `truth`."""
    probability = model.fit(progressbar=False).predict(rows=truth.index)["probability"]
    return auc(truth, probability[:, 1])


def movielens_subsets(splits: int = 60) -> list[dict]:
    """Table 2: AUC on subsets of 100 users and 50 films, a new subset for each split."""
    data = loaders.movielens()
    ratings, rows = movielens.likes(data), []
    for share, printed in {0.9: 0.650, 0.8: 0.627, 0.7: 0.630, 0.6: 0.624}.items():
        scores: dict[str, list[float]] = {structure: [] for structure in STRUCTURES}
        for seed in range(splits):
            subset = movielens.subset(ratings, seed)
            known = subset.sample(frac=share, random_state=seed)
            unknown = subset.drop(known.index)
            for structure, found in scores.items():
                fit = movielens.model(data, known, unknown, structure).fit(progressbar=False)
                found.append(auc(unknown["liked"], fit.predict("likes", unknown)["probability"]))
        summaries = {structure: _summary(found) for structure, found in scores.items()}
        rows.append({"known": f"{share:.0%}", "Table 2": printed} | summaries)
    return rows


def webkb_other(splits: int = 20) -> list[dict]:
    """Section 5.3: AUC for the class "other", from a random tenth of a university's pages."""
    data, rows = loaders.webkb(), []
    for university, printed in {"cornell": 0.934, "washington": 0.923}.items():
        truth = webkb.other(data, university)
        samples = [truth.sample(frac=0.1, random_state=seed).index for seed in range(splits)]
        row = {"university": university, "the paper's figure": printed}
        for structure in STRUCTURES:
            for links in (True, False):
                models = (
                    webkb.model(data, university, known, links=links, structure=structure)
                    for known in samples
                )
                scores = [
                    _label_auc(model, truth.drop(known))
                    for model, known in zip(models, samples, strict=True)
                ]
                row[structure if links else f"{structure}, words alone"] = _summary(scores)
        rows.append(row)
    return rows


def nations_communist() -> list[dict]:
    """Table 1: AUC over all 40 pairs of training countries."""
    data, rows = loaders.nations(), []
    truth, (first, second) = nations.communist(data), nations.RELATIONS
    for relations, printed in {
        (): "",
        (first,): 0.837,
        (second,): 0.826,
        (first, second): 0.856,
    }.items():
        row = {"relations": ", ".join(relations) or "none", "Table 1": printed}
        for structure in STRUCTURES:
            for leaks in (True, False):
                build = partial(nations.model, data, leaks=leaks, structure=structure)
                scores = [
                    _label_auc(build(known, relations), truth.drop(list(known)))
                    for known in nations.training_pairs(data)
                ]
                row[f"{structure}, {'with' if leaks else 'without'} leaks"] = _summary(scores)
        rows.append(row)
    return rows


def cora_topics(splits: int = 10) -> list[dict]:
    """Accuracy on all other papers, from 20 random papers of each topic."""
    data = loaders.cora()
    topics = data.papers.set_index("paper_id")["label"]
    present = np.ones(len(data.words)), (data.words["paper_id"], data.words["word_id"])
    papers = pd.DataFrame.sparse.from_spmatrix(sparse.csr_array(present))
    cites = mx.Relation(data.citations, {"citing": "paper", "cited": "paper"}, directed=True)
    rows = []
    for structure, by_class in (("auto", None), ("auto", False), ("paper", None)):
        scores = []
        for seed in range(splits):
            known = topics.groupby(topics).sample(20, random_state=seed)
            label = mx.Label("paper", known, by_class=by_class)
            model = mx.MRGP(
                {"paper": papers}, {"cites": cites}, {"topic": label}, structure=structure
            )
            guessed = model.fit(progressbar=False).predict()["probability"].idxmax("topic")
            scores.append((guessed.to_series() == topics).drop(known.index).mean())
        rows.append({"structure": structure, "by_class": by_class, "accuracy": _summary(scores)})
    return rows


def filmtrust_ratings(folds: int = 5) -> list[dict]:
    """RMSE with and without the trust relation, where row i is held out in fold i mod `folds`."""
    data = loaders.filmtrust()
    ratings, trust = data.ratings, data.trust
    users = pd.DataFrame(index=np.union1d(ratings["user_id"], trust))
    entities = {"user": users, "film": pd.DataFrame(index=np.unique(ratings["item_id"]))}
    trusts = mx.Relation(trust, {"truster": "user", "trustee": "user"}, directed=True)
    pieces = []
    for fold in range(folds):
        held_out = ratings[fold::folds]
        known = ratings.drop(held_out.index)
        rates = mx.Relation(known, {"user_id": "user", "item_id": "film"}, "rating")
        piece = held_out.assign(
            known=held_out["user_id"].map(known["user_id"].value_counts()).fillna(0)
        )
        for name, extra in {"without trust": {}, "with trust": {"trusts": trusts}}.items():
            fit = mx.MRGP(entities, {"rates": rates} | extra).fit(progressbar=False)
            piece[name] = fit.predict("rates", held_out)["mean"].to_numpy()
        pieces.append(piece)
    predicted = pd.concat(pieces)
    few, linked = predicted["known"] < FEW_RATINGS, predicted["user_id"].isin(np.unique(trust))
    groups = {
        "all": predicted,
        f"under {FEW_RATINGS} known ratings": predicted[few],
        f"under {FEW_RATINGS}, and a trust link": predicted[few & linked],
    }
    return [
        {"users": name, "ratings": len(rows)}
        | {column: rmse(rows["rating"], rows[column]) for column in ("without trust", "with trust")}
        for name, rows in groups.items()
    ]


BENCHMARKS = [movielens_subsets, webkb_other, nations_communist, cora_topics, filmtrust_ratings]

if __name__ == "__main__":
    for benchmark in BENCHMARKS:
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            report(f"MRGP: {benchmark.__name__.replace('_', ' ')}", benchmark())
