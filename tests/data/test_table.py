import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mlxgp_pymc.data.table import Table

CELLS = {
    "when": [datetime.date(1500, 1, 1), datetime.date(1970, 1, 2), datetime.date(2500, 1, 1)],
    "load ": [1, None, 3],
    "busy": [" Yes", "no", None],
    "open": [True, None, False],
}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_every_library_s_frame_is_read_alike(library):
    table = Table(library(CELLS), ["load"])
    days = [(day - datetime.date(1970, 1, 1)).days for day in CELLS["when"]]
    np.testing.assert_array_equal(table["when"].coordinates, 86400.0 * np.array(days))
    np.testing.assert_array_equal(table["load"].numbers, [1, np.nan, 3])
    np.testing.assert_array_equal(table["busy"].truths, [1, 0, np.nan])
    np.testing.assert_array_equal(table["open"].truths, [1, np.nan, 0])


def test_only_the_blank_rows_at_the_end_are_dropped():
    frame = pd.DataFrame({"a": [1, None, None, None, None], "b": ["x", "", "y", " ", None]})
    assert len(Table(frame)) == 3
    assert len(Table(frame[["a"]])) == 5


def test_a_later_change_to_the_frame_is_not_seen():
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    table = Table(frame)
    frame.loc[0, "a"] = 9.0
    assert table["a"].numbers[0] == 1


def test_what_is_not_a_frame_is_named():
    with pytest.raises(TypeError, match=r"not polars\.LazyFrame"):
        Table(pl.LazyFrame(CELLS))


def test_a_bad_cell_is_named_by_column_and_row():
    with pytest.raises(ValueError, match="Column 'a', row 'q': '1,5' is not a number"):
        _ = Table(pd.DataFrame({"a": ["1", "1,5"]}, index=["p", "q"]))["a"].numbers
