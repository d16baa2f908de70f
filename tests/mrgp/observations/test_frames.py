"""Frames of polars and Arrow give what those of pandas give."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mlxgp_pymc as mx
from tests.mrgp.data import BETWEEN, likes, ratings

ENTITIES, ROWS = ratings()
USERS = ENTITIES["user"].set_axis(pd.Index(range(100, 112), name="user_id"))
ROWS["user_id"] += 100
PLANS = pd.Series(["free", "pro", None] * 4, USERS.index, name="plan")
NEW = USERS[:2].set_axis(pd.Index([7, 8], name="user_id"))


def ask(frame, users, movies, plans, new):
    relations = {"likes": mx.Relation(frame(ROWS), BETWEEN, "liked")}
    model = mx.MRGP({"user": users, "movie": movies}, relations, {"plan": mx.Label("user", plans)})
    fit, asked = model.fit(), frame(model.observations("plan"))
    return [
        fit.predict("likes", frame(ROWS)),
        fit.log_density("likes", frame(ROWS)),
        fit.predict("plan", new={"user": new}),
        fit.predict("plan", asked["user"]),
        fit.log_density("plan", asked),
        fit.top("likes", 2, ids=asked["user"]),
        fit.soft_evidence("likes", frame(ROWS)),
    ]


@pytest.mark.parametrize("frame", [pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("as_series", [True, False])
def test_every_table_may_be_of_another_library(frame, as_series):
    users, plans, new = (frame(table.reset_index()) for table in (USERS, PLANS, NEW))
    found = ask(frame, users, frame(ENTITIES["movie"]), plans["plan"] if as_series else plans, new)
    for ours, theirs in zip(
        found, ask(pd.DataFrame, USERS, ENTITIES["movie"], PLANS, NEW), strict=True
    ):
        assert ours.equals(theirs)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": range(100, 112), "user_id": range(100, 112)}, r"ids may be in \['id', 'user_id'\]"),
        ({"number": range(11, -1, -1)}, r"ids may be in \['number'\]"),
        ({"key": range(100, 112)}, "not in the entity table 'user'.*column 'user_id'"),
    ],
)
def test_ids_that_cannot_be_told_are_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        likes(ENTITIES | {"user": pl.DataFrame(columns)}, ROWS)


def test_a_series_with_no_index_needs_every_row():
    with pytest.raises(ValueError, match="each of the 12 rows"):
        mx.MRGP({"user": USERS}, labels={"plan": mx.Label("user", pl.Series(["a", "b"]))})
