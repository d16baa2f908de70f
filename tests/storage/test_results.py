import json
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import mlxgp_pymc as mx
from mlxgp_pymc.results import netcdf
from tests import small_models
from tests.examples import ROOT
from tests.storage.keep import KEPT, MAKERS, answers

ANSWER_IN_A_NEW_PROCESS = """
import json, sys, mlxgp_pymc as mx
from tests.storage.keep import answers
print(json.dumps([answers(mx.load(path)) for path in sys.argv[1:]]))
"""


def assert_same(found, expected, tolerance=1e-10):
    assert found.keys() == expected.keys()
    for question, answer in expected.items():
        np.testing.assert_allclose(
            found[question], answer, tolerance, tolerance, equal_nan=False, err_msg=question
        )


def test_every_kind_is_kept_in_the_current_format():
    folder = KEPT / f"format-{netcdf.FORMAT_VERSION}"
    assert {path.stem for path in folder.glob("*.nc")} == MAKERS.keys()


@pytest.mark.parametrize("path", sorted(KEPT.glob("*/*.nc")), ids=lambda path: path.stem)
def test_a_kept_file_gives_its_kept_answers_and_can_be_saved_again(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    result = mx.load(path)
    found = answers(result)  # with those to questions that the file's release could not be asked
    assert_same({question: found[question] for question in expected}, expected, tolerance=1e-6)
    result.save(tmp_path / "again.nc")
    again = mx.load(tmp_path / "again.nc")
    assert repr(again) == repr(result)
    xr.testing.assert_identical(again.idata, result.idata)
    with az.from_netcdf(tmp_path / "again.nc") as opened:
        assert set(opened["posterior"].data_vars) == set(result.idata["posterior"].data_vars)


@pytest.mark.parametrize("ending", ["fitted", pytest.param("", marks=pytest.mark.slow)])
def test_a_new_process_gives_the_same_answers(ending, tmp_path):
    results = {tmp_path / kind: make() for kind, make in MAKERS.items() if kind.endswith(ending)}
    for path, result in results.items():
        result.save(path)
    command = [sys.executable, "-c", ANSWER_IN_A_NEW_PROCESS, *results]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    for found, result in zip(json.loads(printed), results.values(), strict=True):
        assert_same(found, answers(result))


def test_array_valued_priors_and_zoned_times_are_kept(tmp_path):
    rng = np.random.default_rng(0)
    when = pd.date_range("2024-03-30", periods=12, freq="6h", tz="Europe/Berlin")
    data = pd.DataFrame({"when": when, "m/s": rng.random(12), "é": rng.normal(size=12)})
    expert = mx.Expert(lengthscale=pm.LogNormal.dist([11.0, 0.0], [0.5, 0.25]))
    result = mx.MLxGP(data, x=["when", "m/s"], y="é", experts={"a/b": expert}).fit()
    result.save(tmp_path / "fit.nc")
    loaded = mx.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded.predict(data), result.predict(data))
    assert repr(loaded.model) == repr(result.model)


def test_the_files_of_the_rules_are_not_needed_again(tmp_path):
    rules, facts = tmp_path / "rules.mln", tmp_path / "facts.db"
    rules.write_text("? expert(e, t) => expert(e, t+1)\n2 busy(t) => expert(B, t)")
    facts.write_text("busy(9)")
    data = small_models.steps().query("run == 'a'")
    result = mx.MLxGP(data, "time", "load $x_$", ["A", "B"], rules, evidence=facts).fit()
    result.save(tmp_path / "fit.nc")
    rules.unlink(), facts.unlink()
    loaded = mx.load(tmp_path / "fit.nc")
    assert loaded.model.rules == result.model.rules
    pd.testing.assert_frame_equal(loaded.query("busy"), result.query("busy"), rtol=1e-10)


def test_a_custom_kernel_is_asked_for_again(tmp_path):
    kernel = mx.Kernel(lambda scale: pm.gp.cov.ExpQuad(1, scale), scale=pm.LogNormal.dist(1, 1))
    result = small_models.mlxgp(kernel=kernel).fit()
    result.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"kernels=\{'on/off'"):
        mx.load(tmp_path / "fit.nc")
    with pytest.raises(TypeError, match="by name"):
        mx.load(tmp_path / "fit.nc", kernel)
    assert_same(answers(mx.load(tmp_path / "fit.nc", {"on/off": kernel})), answers(result))


def test_a_kind_from_a_later_release_is_named(tmp_path):
    netcdf.write(tmp_path / "fit.nc", "oracle", xr.DataTree(), {})
    with pytest.raises(ValueError, match=r"'oracle'.*newer release"):
        mx.load(tmp_path / "fit.nc")


def test_draws_of_other_atoms_than_the_rules_ground_are_refused(tmp_path):
    result = mx.load(KEPT / "format-1" / "mlxgp-sampled.nc")
    posterior = result.idata["posterior"].to_dataset()
    renamed = [f"other_{name}" for name in posterior["atom"].to_numpy()]
    result.idata["posterior"] = posterior.assign_coords(atom=renamed)
    result.save(tmp_path / "renamed.nc")
    with pytest.raises(ValueError, match="other atoms"):
        mx.load(tmp_path / "renamed.nc")
