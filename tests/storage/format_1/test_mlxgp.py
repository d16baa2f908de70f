"""Unusual files that the first release wrote answer as they did there, rightly or not.

Each is a fit of two experts to a simulated series. `answers.json` holds that release's numbers.
"""

import json
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytest

import mlxgp_pymc as mx

FOLDER = Path(__file__).with_name("mlxgp")
CASES = {
    "ls_inv": None,  # which the state-space solver read as `ls`
    "data": None,  # a noise of pm.Data, which was fixed at its log
    "shifted": None,  # a noise of HalfNormal + 1, whose support was missed
    "sites": None,  # several inputs at each site, so a dense solver
    "white": pm.gp.cov.Matern32(1, 2.0) + pm.gp.cov.WhiteNoise(0.2),  # pooled at repeated inputs
    "linear": lambda c: pm.gp.cov.Linear(1, c),  # has a scale of its own, so no amplitude
    "ratquad": None,  # the bare class, whose alpha had a default prior, under Vecchia's solver
    "data_in_kernel": pm.gp.cov.Matern32(1, pytensor.shared(2.0, "ls")),  # not a listed parameter
}


def answers(result):
    new = result.model.data[::15].assign(t=lambda rows: rows["t"] + 0.01)
    return [*result.predict(new)["upper"].values, *result.log_density(new).values]


@pytest.mark.parametrize("name", CASES)
def test_a_file_answers_as_it_did_and_again_once_saved_anew(name, tmp_path):
    expected = json.loads((FOLDER / "answers.json").read_text(encoding="utf-8"))[name]
    kernels = {"A": CASES[name]} if CASES[name] else None
    result = mx.load(FOLDER / f"{name}.nc", kernels)
    result.save(tmp_path / "again.nc")
    for each in (result, mx.load(tmp_path / "again.nc", kernels)):
        np.testing.assert_allclose(answers(each), expected, rtol=1e-6)


def test_experts_that_take_turns_keep_their_change_points():
    assert len(mx.load(FOLDER / "mixture.nc").change_points()) == 20
