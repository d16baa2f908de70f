"""Small simulated models of both kinds, with awkward names, for the parts that they share."""

import numpy as np
import pandas as pd
import pymc as pm

import mlxgp_pymc as mx

EXPERTS = ["on/off", "Café"]
RULES = """
    tired(person)
    person = {Zoé}
    2 expert(e, t) => expert(e, t+1)
    1 expert(Café, t) ^ last(t) => tired(Zoé)
"""


def steps(rows=24):
    """Two series that each step from 0 up to 5, with an index that repeats."""
    time = np.tile(np.arange(rows // 2, dtype=float), 2)
    high = time >= rows // 4
    table = {
        "time": time,
        "run": np.repeat(["a", "b"], rows // 2),
        "load $x_$": np.random.default_rng(0).normal(5.0 * high, 0.3),
        "regime": np.array(EXPERTS)[high.astype(int)],
    }
    return pd.DataFrame(table, index=[f"row {i % 5}" for i in range(rows)])


def mlxgp(data=None, **first_expert):
    experts = {
        EXPERTS[0]: mx.Expert(mean=pm.Normal.dist(0, 1), **first_expert),
        EXPERTS[1]: mx.Expert(mean=5.0),
    }
    data = steps() if data is None else data
    return mx.MLxGP(data, x="time", y="load $x_$", group="run", experts=experts, rules=RULES)


def ratings(users=12, films=6):
    """Every user's rating of every film. Later films are better liked."""
    pairs = pd.MultiIndex.from_product(
        [[f"ü/{i}" for i in range(users)], range(films)], names=["user", "film"]
    ).to_frame(index=False)
    stars = np.random.default_rng(0).normal(pairs["film"] - (films - 1) / 2, 0.7)
    return pairs.assign(stars=stars, liked=stars > 0)


def mrgp(table=None, value="liked", **options):
    table = ratings() if table is None else table
    users = pd.DataFrame(index=table["user"].unique())
    users["age"] = np.arange(len(users)) + 20
    plans = pd.cut(users["age"], 3, labels=["free", "<b>plus</b>", "pro"]).astype(str)
    between = {"user": "user", "film": "film"}
    return mx.MRGP(
        entities={"user": users, "film": pd.DataFrame(index=table["film"].unique())},
        relations={"likes/dislikes": mx.Relation(table, between=between, value=value)},
        labels={"plan": mx.Label("user", plans)},
        **options,
    )
