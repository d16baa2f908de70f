import datetime
from decimal import Decimal

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mlxgp_pymc.results.codec import pack, unpack

DAYS = pd.to_datetime(["2024-03-30 12:00", None, "2024-03-31 12:00"])
COLUMNS = {
    "float32": np.array([0.1, np.nan, np.inf], np.float32),
    "bool": [True, False, True],
    "text": ["a/b", None, "café"],
    "object text": pd.Series(["a", "b", "a"], dtype=object),
    "mixed": [1, True, "1"],
    "nothing": pd.Series([None, np.nan, pd.NA], dtype=object),
    "tuples": [(1, 2), (3, 4), (5, 6)],
    "nullable": pd.array([2**60 + 1, None, 3], "Int64"),
    "nullable bool": pd.array([True, None, False], "boolean"),
    "arrow": pd.array([1.5, None, 3], "float64[pyarrow]"),
    "categorical": pd.Categorical(["hi", None, "lo"], ["lo", "mid", "hi"], ordered=True),
    "bins": pd.cut([1.0, 5.0, 9.0], 2),
    "naive": DAYS,
    "zoned": DAYS.tz_localize("Europe/Berlin"),
    "offset": DAYS.tz_localize("+02:00"),
    "durations": DAYS - DAYS[0],
    "months": DAYS.to_period("M"),
    "from excel": [datetime.date(2024, 1, 2), datetime.time(3, 4), Decimal("1.10")],
    "sparse": pd.arrays.SparseArray([0.0, 2.0, 0.0], fill_value=0.0),
}
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
NESTED = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner),
    max_leaves=8,
)


@given(NESTED)
def test_nested_values_come_back_with_their_types(value):
    assert repr(unpack(pack(value))) == repr(value)


@pytest.mark.parametrize("name", COLUMNS)
def test_every_kind_of_column_comes_back_as_a_column_and_as_an_index(name):
    frame = pd.DataFrame({name: COLUMNS[name]})
    for table in (frame, frame.set_index(name, drop=False), frame.iloc[:0]):
        pd.testing.assert_frame_equal(unpack(pack(table)), table, check_exact=True)
    pd.testing.assert_series_equal(unpack(pack(frame[name])), frame[name], check_exact=True)


def test_repeated_labels_and_several_levels_are_kept():
    rows = pd.MultiIndex.from_tuples([("a", 1), ("a", 1)], names=["video", "frame"])
    frame = pd.DataFrame([[1, "x"], [2, "y"]], rows, ["same", "same"])
    for table in (frame, frame.iloc[:, :0]):
        pd.testing.assert_frame_equal(unpack(pack(table)), table)


def test_a_dtype_that_has_no_name_keeps_its_values():
    coded = pd.Series(["u", "v"], dtype=pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())))
    assert unpack(pack(coded)).tolist() == ["u", "v"]


def test_arrays_and_sparse_matrices_are_exact():
    dense = np.random.default_rng(0).normal(size=(3, 4))
    back = unpack(pack({"dense": dense.T, "sparse": sparse.coo_array(dense), "n": np.int32(3)}))
    np.testing.assert_array_equal(back["dense"], dense.T, strict=True)
    np.testing.assert_array_equal(back["sparse"].toarray(), dense, strict=True)
    assert back["n"] == 3


def test_code_is_refused():
    with pytest.raises(TypeError, match="of type function"):
        pack({"kernel": np.array([lambda x: x])})


@pytest.mark.parametrize(
    "zone",
    [
        "Europe/Berlin",
        "dateutil/America/Argentina/Buenos_Aires",
        dateutil.tz.gettz("US/Eastern"),
        dateutil.tz.tzoffset("IST", 19800),
        dateutil.tz.tzutc(),
        datetime.timezone(datetime.timedelta(hours=-3), "ship's time"),
        datetime.timezone(datetime.timedelta(hours=1), "CET"),
    ],
    ids=str,
)
def test_a_time_zone_keeps_its_clock_in_summer_and_winter(zone):
    winter = pd.DatetimeIndex(["2024-01-15 12:00"]).tz_localize(zone)
    half_a_year = pd.Timedelta(days=182)
    for back in (unpack(pack(winter))[0], unpack(pack(winter[0].to_pydatetime()))):
        assert str(back) == str(winter[0])
        assert str(back + half_a_year) == str(winter[0] + half_a_year)
