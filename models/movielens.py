"""MovieLens (Xu et al. 2009, section 5.2): who likes which film."""

from types import SimpleNamespace
from typing import Literal

import numpy as np
import pandas as pd

import mlxgp_pymc as mx

POPULAR = 100  # The ratings that a film needs to enter a subset.


def likes(data: SimpleNamespace) -> pd.DataFrame:
    """The ratings, with `liked`: above that user's mean rating.

    `data` is what `case_studies.loaders.movielens` returns.
    """
    ratings = data.ratings
    average = ratings.groupby("user_id")["rating"].transform("mean")
    return ratings.assign(liked=ratings["rating"] > average)


def subset(
    ratings: pd.DataFrame, seed: int = 0, users: int = 100, movies: int = 50
) -> pd.DataFrame:
    """The ratings by random users of random popular films: about 1,000, as in the paper."""
    rng = np.random.default_rng(seed)
    counts = ratings.groupby("movie_id").size()
    people = rng.choice(np.unique(ratings["user_id"]), users, replace=False)
    films = rng.choice(counts.index[counts >= POPULAR], movies, replace=False)
    return ratings[ratings["user_id"].isin(people) & ratings["movie_id"].isin(films)]


def model(
    data: SimpleNamespace,
    known: pd.DataFrame,
    unknown: pd.DataFrame,
    structure: Literal["auto", "paper"] = "auto",
) -> mx.MRGP:
    """Learn `likes` from the ratings `known`. Of `unknown`, only the users and films are read."""
    everyone = pd.concat([known, unknown])
    users = data.users.set_index("user_id").loc[np.unique(everyone["user_id"])]
    movies = data.movies.set_index("movie_id").loc[np.unique(everyone["movie_id"])]
    between = {"user_id": "user", "movie_id": "movie"}
    return mx.MRGP(
        entities={"user": users, "movie": movies.drop(columns="title")},
        relations={"likes": mx.Relation(known, between=between, value="liked")},
        structure=structure,
    )
