"""MRGP's speed and memory: against GPy and myFM, and on large simulated data."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import mlxgp_pymc as mx
from benchmarks.harness import isolated, peer, report, timed
from case_studies import loaders
from mlxgp_pymc.mrgp.ep.exact.prior import AdditivePrior
from mlxgp_pymc.scores import auc, rmse
from models import movielens

BETWEEN = {"user_id": "user", "movie_id": "movie"}


def movielens_tables() -> tuple[dict[str, pd.DataFrame], pd.DataFrame, pd.DataFrame]:
    """The entities, the known ratings, and every fifth rating, which is held out."""
    data = loaders.movielens()
    movies = data.movies.set_index("movie_id").drop(columns="title")
    ratings = movielens.likes(data)
    held_out = np.arange(len(ratings)) % 5 == 4
    entities = {"user": data.users.set_index("user_id"), "movie": movies}
    return entities, ratings[~held_out], ratings[held_out]


def ep_against_gpy() -> list[dict]:
    """EP at fixed hyperparameters on a subset of the paper's size, with the same covariance."""
    entities, known, held_out = movielens_tables()
    ratings = movielens.subset(pd.concat([known, held_out]))
    entities = {name: entities[name].loc[np.unique(ratings[key])] for key, name in BETWEEN.items()}
    relations = {"likes": mx.Relation(ratings, BETWEEN, "liked")}
    build = partial(mx.MRGP, entities, relations, structure="paper", likelihood="probit")
    values = build(priors={"likes_mean": 0.0}).fit().hyperparameters
    model = build(priors=values)
    ours = timed(model.fit, repeats=21)
    layout = AdditivePrior([model.problem.predictor("likes")])
    covariance = layout.design @ (layout.design @ layout.covariance(values)).T
    gpy = peer("gpy_ep", covariance=covariance, y=1.0 * ratings["liked"].to_numpy())
    latent = ours.value.predict("likes", ratings)["mean"].to_numpy()
    return [
        {
            "ratings": len(ratings),
            "seconds": ours.seconds,
            "GPy seconds": gpy["seconds"],
            "times faster": gpy["seconds"] / ours.seconds,
            "largest gap in latent means": np.abs(latent - gpy["mean"]).max(),
            "gap in log evidence": abs(ours.value.log_evidence - gpy["log_evidence"]),
        }
    ]


def _predict_ratings(tables: tuple, value: str, structure: str) -> np.ndarray:
    entities, known, held_out = tables
    relations = {"r": mx.Relation(known, BETWEEN, value)}
    fit = mx.MRGP(entities, relations, structure=structure).fit(progressbar=False)
    return fit.predict("r", held_out)["probability" if value == "liked" else "mean"].to_numpy()


def ratings_against_myfm() -> list[dict]:
    """All of MovieLens 100K, from tables to held-out predictions, each in a new process."""
    entities, known, held_out = tables = movielens_tables()
    positions = {
        name: np.column_stack([entities[e].index.get_indexer(rows[k]) for k, e in BETWEEN.items()])
        for name, rows in {"rows": known, "held_out": held_out}.items()
    }
    attributes = {
        f"{name}_attributes": coded.fillna(coded.mean()).apply(lambda c: (c - c.min()) / np.ptp(c))
        for name, table in entities.items()
        for coded in [pd.get_dummies(table).astype(float)]
    }
    rows = []
    for value, name, score in (("liked", "AUC", auc), ("rating", "RMSE", rmse)):
        ours = isolated(_predict_ratings, tables, value, "auto")
        row = {"value": value, "model": "MRGP", name: score(held_out[value], ours.value)}
        rows.append(row | {"seconds": ours.seconds, "peak GB": ours.peak_gb})
        for label, columns in (("implicit features", 0), ("implicit features, attributes", None)):
            myfm = peer(
                "myfm_ratings",
                y=known[value].to_numpy(),
                binary=value == "liked",
                iterations=200,
                **positions,
                **{key: table.to_numpy()[:, :columns] for key, table in attributes.items()},
            )
            row = {"value": value, "model": f"myFM, {label}", "seconds": myfm["seconds"]}
            ratio = {"MRGP's share of its time": ours.seconds / myfm["seconds"]}
            rows.append(row | {name: score(held_out[value], myfm["predicted"])} | ratio)
    return rows


def paper_structure_on_all_ratings() -> list[dict]:
    """The paper's additive model by exact EP, hyperparameters included."""
    tables = movielens_tables()
    measured = isolated(_predict_ratings, tables, "liked", "paper")
    score = auc(tables[2]["liked"], measured.value)
    return [{"AUC": score, "seconds": measured.seconds, "peak GB": measured.peak_gb}]


def _simulated_ratings(count: int, entities: int) -> dict:
    """Effects and five factors, half explained by three attributes, seen through logistic noise."""
    rng, sizes = np.random.default_rng(0), (4 * entities // 5, entities // 5)
    x = [rng.normal(size=(size, 3)) for size in sizes]
    u, v = (0.4 * own @ rng.normal(size=(3, 6)) + 0.6 * rng.normal(size=(len(own), 6)) for own in x)
    i, j = (rng.integers(size, size=count + 20_000) for size in sizes)
    latent = u[i, 0] + v[j, 0] + (u[i, 1:] * v[j, 1:]).sum(axis=1)
    liked = rng.random(len(i)) < special.expit(latent)
    rows = pd.DataFrame({"user_id": i, "movie_id": j, "liked": liked})
    tables = {"user": pd.DataFrame(x[0]), "movie": pd.DataFrame(x[1])}
    predicted = _predict_ratings((tables, rows[:count], rows[count:]), "liked", "auto")
    truth = liked[count:]
    return {"AUC": auc(truth, predicted), "AUC of the truth": auc(truth, latent[count:])}


def _simulated_graph(count: int, entities: int) -> dict:
    """Five communities that hold four fifths of the links: label a tenth, and predict links."""
    rng, community = np.random.default_rng(0), np.arange(entities) % 5
    i, j = rng.integers(entities, size=(2, count))
    j = np.where(rng.random(count) < 0.75, j - j % 5 + i % 5, j)
    links = pd.DataFrame({"i": i, "j": j})
    known = pd.Series(community).sample(frac=0.1, random_state=0)
    relation = mx.Relation(
        links[2000:], {"i": "node", "j": "node"}, directed=False, unlisted="false"
    )
    fit = mx.MRGP(
        {"node": pd.DataFrame(index=range(entities))},
        {"links": relation},
        {"community": mx.Label("node", known)},
    ).fit(progressbar=False)
    guessed = fit.predict("community")["probability"].to_numpy().argmax(axis=1)
    strangers = pd.DataFrame(rng.integers(entities, size=(2000, 2)), columns=["i", "j"])
    pairs, is_link = pd.concat([links[:2000], strangers]), np.arange(4000) < 2000
    return {
        "AUC": auc(is_link, fit.predict("links", pairs)["probability"]),
        "AUC of the truth": auc(is_link, pairs["i"] % 5 == pairs["j"] % 5),
        "label accuracy": np.delete(guessed == community, known.index).mean(),
    }


def large_simulated_data() -> list[dict]:
    """Two sizes, ten times apart."""
    jobs = [
        ("ratings", _simulated_ratings, 100_000, 5_000),
        ("ratings", _simulated_ratings, 1_000_000, 50_000),
        ("graph", _simulated_graph, 25_000, 5_000),
        ("graph", _simulated_graph, 250_000, 50_000),
    ]
    rows = []
    for name, job, count, entities in jobs:
        measured = isolated(job, count, entities)
        size = {"data": name, "observations": count, "entities": entities}
        rows.append(
            size | {"seconds": measured.seconds, "peak GB": measured.peak_gb} | measured.value
        )
    return rows


BENCHMARKS = [
    ep_against_gpy,
    ratings_against_myfm,
    paper_structure_on_all_ratings,
    large_simulated_data,
]

if __name__ == "__main__":
    for benchmark in BENCHMARKS:
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            report(f"MRGP: {benchmark.__name__.replace('_', ' ')}", benchmark())
