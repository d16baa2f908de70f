"""Tables as pandas reads them from people's files give the clean fit, or say what is wrong."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mlxgp_pymc as mx

rng = np.random.default_rng(0)
USERS = pd.DataFrame(
    {"age": rng.integers(18, 70, 12), "since": pd.date_range("2020", periods=12)},
    index=pd.Index(np.arange(1, 13), name="id"),
)
LIKES = pd.MultiIndex.from_product([USERS.index, list("abc")], names=["u", "f"]).to_frame(False)
LIKES["liked"] = rng.random(36) < 0.5
PLANS = pd.Series(["basic", "family"] * 4, USERS.index[:8])


def model(users=USERS, likes=LIKES, plans=PLANS):
    return mx.MRGP(
        {"user": users, "film": pd.DataFrame(index=list("abc"))},
        {"likes": mx.Relation(likes, {"u": "user", "f": "film"}, value="liked")},
        {} if plans is None else {"plan": mx.Label("user", plans)},
    )


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.fixture(scope="module")
def clean():
    return model().fit()


def test_blank_rows_padded_headers_and_unnamed_columns_change_nothing(clean):
    users = read(USERS.to_csv() + ",,\n,,\n", index_col=0, parse_dates=["since"])
    users = users.assign(**{"Unnamed: 0": users.index, "Unnamed: 3": np.nan})
    likes = read(LIKES.to_csv(index=False).replace(",", ", ") + ", , \n")
    plans = read(PLANS.to_csv() + ",\n", index_col=0).iloc[:, 0]
    fit = model(users, likes, plans).fit()
    xr.testing.assert_allclose(fit.predict("plan"), clean.predict("plan"))
    xr.testing.assert_allclose(fit.log_density("likes", likes), clean.log_density("likes", LIKES))
    assert fit.predict("plan")["user"].dtype.kind == "i"
    assert len(users) == 14


def test_a_last_entity_with_no_attributes_is_kept():
    assert 13 in model(USERS.reindex(range(1, 14))).fit().predict("plan")["user"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"users": USERS.reset_index()}, r"set_index\('id'\)"),
        ({"users": read(USERS[["age"]].rename_axis(None).to_csv())}, "column 'Unnamed: 0'"),
        ({"users": USERS.astype({"since": str})}, "'since', row 1.*to_datetime"),
        ({"users": USERS.assign(since=USERS["since"].dt.strftime("%d/%m/%Y"))}, "to_datetime"),
        ({"users": USERS.assign(job=["cook"] * 11 + ["Cook"])}, "'job', row 12.*only in case"),
        ({"plans": PLANS.mask(PLANS.index == 3, "Basic")}, "row 3.*only in case"),
    ],
)
def test_what_would_be_misread_is_refused(tables, message):
    with pytest.raises(ValueError, match=message):
        model(**tables)


def test_a_new_entity_has_dates_where_the_others_have(clean):
    newcomer = pd.DataFrame({"age": [30], "since": [2020]}, index=[99])
    with pytest.raises(ValueError, match="'since' holds numbers"):
        clean.predict("plan", new={"user": newcomer})
    unknown = clean.predict("plan", new={"user": newcomer.assign(since=None)})
    assert np.isfinite(unknown["probability"]).all()


def test_the_name_of_an_only_target_may_be_left_out(clean):
    fit = model(plans=None).fit()
    assert fit.predict(LIKES).equals(fit.predict("likes", LIKES))
    assert fit.log_density(LIKES).equals(fit.log_density("likes", LIKES))
    with pytest.raises(TypeError, match="First name the relation"):
        clean.predict(LIKES)
