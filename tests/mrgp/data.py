"""Small simulated domains."""

import numpy as np
import pandas as pd
from scipy import special

import mlxgp_pymc as mx

BETWEEN = {"user_id": "user", "movie_id": "movie"}
WITHIN = {"a": "user", "b": "user"}


def bare(count):
    return pd.DataFrame(index=range(count))


def pairs(rng, sizes, count, columns=tuple(BETWEEN)):
    """Distinct random pairs."""
    codes = rng.choice(sizes[0] * sizes[1], count, replace=False)
    return pd.DataFrame(dict(zip(columns, np.divmod(codes, sizes[1]), strict=True)))


def matrix_rows(cells, columns=BETWEEN):
    """A row for each cell, with its value in `y`."""
    places = np.indices(np.shape(cells)).reshape(2, -1)
    return pd.DataFrame(dict(zip(columns, places, strict=True))).assign(y=np.ravel(cells))


def ring(size):
    """Most of the links between nodes that are up to three places apart."""
    a, step = np.indices((size, 3)).reshape(2, -1)
    links = pd.DataFrame({"a": a, "b": (a + step + 1) % size})
    return links.sample(frac=0.85, random_state=0)


def similar(points):
    return pd.DataFrame(np.exp(-0.5 * ((points[:, None] - points) ** 2).sum(axis=2)))


def ratings(seed=0, users=12, movies=8, count=60, interaction=0.0, effects=1.0):
    """Entities, and rows with a `latent`, a logistic `liked` and noisy `stars`."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {"age": rng.normal(40, 10, users), "job": rng.choice(["x", "y", "z"], users)}
    )
    films = pd.DataFrame({"year": rng.normal(1990, 8, movies)})
    rows = pairs(rng, (users, movies), count)
    i, j = rows.to_numpy().T
    u, v = rng.normal(size=(users, 3)), rng.normal(size=(movies, 3))
    user_effect = (people["age"].to_numpy() - 40) / 10 + 0.3 * u[:, 0]
    latent = effects * (user_effect[i] + v[j, 0]) + interaction * (u[i, 1:] * v[j, 1:]).sum(axis=1)
    return {"user": people, "movie": films}, rows.assign(
        latent=latent,
        liked=rng.random(count) < special.expit(latent),
        stars=3 + latent + 0.3 * rng.normal(size=count),
    )


def likes(entities, rows, value="liked", **options):
    return mx.MRGP(entities, {"likes": mx.Relation(rows, BETWEEN, value)}, **options)


def communities(seed=0, size=90, groups=3, links=400, mixing=0.1):
    """Each node's group, and links that mostly stay inside one."""
    rng = np.random.default_rng(seed)
    a, b = rng.integers(size, size=(2, links))
    b = np.where(rng.random(links) < mixing, b, b - b % groups + a % groups)
    return pd.Series(np.arange(size) % groups), pd.DataFrame({"a": a, "b": b})


def social(seed=0, **options):
    """Every kind of target at once: bipartite, directed, undirected, and three labels."""
    entities, rows = ratings(seed)
    rng = np.random.default_rng(seed)
    trust = pairs(rng, (12, 12), 25, WITHIN).assign(level=rng.normal(size=25))
    friends = pairs(rng, (12, 12), 20, WITHIN).assign(close=rng.random(20) < 0.5)
    return mx.MRGP(
        entities,
        {
            "likes": mx.Relation(rows, BETWEEN, "liked"),
            "trusts": mx.Relation(trust, WITHIN, "level", directed=True),
            "friends": mx.Relation(friends, WITHIN, "close", directed=False),
        },
        {
            "plan": mx.Label("user", pd.Series(["free", "pro", "team", "free", None, "pro"])),
            "active": mx.Label("user", pd.Series({1: True, 4: False, 7: True})),
            "budget": mx.Label("movie", pd.Series([1.5, 2.25, 0.5, 4.0])),
        },
        **options,
    )


def drawn_values(model, seed=0):
    """Hyperparameters that are nothing special."""
    rng = np.random.default_rng(seed)
    parameters = [component.parameters for component in model.problem.components]
    drawn = [p.values(p.start + 0.4 * p.scale * rng.normal(size=p.size)) for p in parameters]
    return {name: value for values in drawn for name, value in values.items()}
