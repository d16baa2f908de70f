"""Models whose files in `format_1/` the first release wrote: `python -m tests.mrgp.first_release`.

Between them they use every kind of term that it had. The files are never rewritten.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy import sparse

import mlxgp_pymc as mx
from tests.mrgp.data import WITHIN, bare, communities, likes, ratings, social

FOLDER = Path(__file__).with_name("format_1")
KERNELS = {"movie": pm.gp.cov.ExpQuad(1, 8.0)}


def words():
    groups, links = communities(size=30, links=60)
    rate = 0.03 + 0.3 * (np.arange(90) % 9 == groups.to_numpy()[:, None])
    counts = sparse.csr_array(np.random.default_rng(0).poisson(rate))
    return pd.DataFrame.sparse.from_spmatrix(counts), links, groups


def pages():
    table, links, groups = words()
    relation = mx.Relation(links, WITHIN, directed=True)
    return mx.MRGP({"user": table}, {"cites": relation}, {"g": mx.Label("user", groups[:15])})


def graph():
    groups, links = communities(size=24, links=70)
    relation = mx.Relation(links, WITHIN, directed=False, unlisted="false")
    label = mx.Label("user", groups[:16])
    return mx.MRGP({"user": bare(24)}, {"r": relation}, {"g": label}, rank=2)


def complete():
    """Two users have no rows, and the others have all: the release rescaled rounding noise."""
    _, rows = ratings(users=10, movies=7, count=70)
    return likes({"user": bare(12), "movie": bare(7)}, rows, rank=1)


MODELS = {
    "social": lambda: social(rank=0),
    "paper": lambda: social(structure="paper", wishart={"user": 5}),
    "pages": pages,
    "graph": graph,
    "complete": complete,
    "custom": lambda: likes(*ratings(), "stars", kernels=KERNELS, rank=1),
}


def answers(name, result):
    """Each target's predictions for some observations, with old and new entities."""
    tables = {"user": words()[0]} if name == "pages" else ratings()[0]
    types = ["user"] if name in ("pages", "graph") else ["user", "movie"]
    new = {entity: tables[entity][:1].set_axis([99]) for entity in types}
    found = {}
    for target in result.model.targets:
        rows = result.model.observations(target)[:6]
        rows.iloc[0, 0] = rows.iloc[1, -2] = 99
        found[target] = result.predict(target, rows, new=new).to_dataarray()
        found[f"{target} variance"] = result.variance_by_source(target).sort_index()
    return {question: np.ravel(answer).tolist() for question, answer in found.items()}


if __name__ == "__main__":
    for name, model in MODELS.items():
        fit = model().fit()
        fit.save(FOLDER / f"{name}.nc")
        (FOLDER / f"{name}.json").write_text(json.dumps(answers(name, fit)) + "\n")
