"""Rules that the first release read differently answer as they did there.

Each file is a fit to eight made-up rows. One divides in the alchemy dialect, and the other mixes
pracmln's two grammars. The numbers are that release's.
"""

from pathlib import Path

import pandas as pd
import pytest

import mlxgp_pymc as mx


@pytest.mark.parametrize(
    ("name", "expected"),
    [("alchemy", [4.014984909, 0.894305541]), ("pracmln", [4.077797829, 0.886251011])],
)
def test_rules_keep_their_meaning(name, expected, tmp_path):
    result = mx.load(Path(__file__).with_name("gate") / f"{name}.nc")
    result.save(tmp_path / "again.nc")
    for each in (result, mx.load(tmp_path / "again.nc")):
        total = each.predict(pd.DataFrame({"x": [2.5, 9]}))["mean"].sum().item()
        belief = each.model.rules_alone().probability("expert(A,3) ^ expert(A,2) v expert(B,1)")
        assert [total, belief] == pytest.approx(expected, abs=1e-8)
