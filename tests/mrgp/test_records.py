"""A saved result holds all that its answers depend on, in today's format and in the first."""

import json
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp import problem
from mlxgp_pymc.mrgp.observations import attributes, entities, targets
from mlxgp_pymc.mrgp.results import base
from mlxgp_pymc.mrgp.terms import auto, default_kernels, default_pairs, paper
from tests.mrgp import first_release
from tests.mrgp.data import WITHIN, bare, likes, ratings
from tests.mrgp.first_release import FOLDER, KERNELS, MODELS, answers


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for question, answer in expected.items():
        np.testing.assert_allclose(found[question], answer, atol=1e-7, err_msg=question)


def change_the_numbers(monkeypatch, *modules):
    for module in modules:
        for name, value in vars(module).items():
            if name.isupper() and type(value) in (int, float):
                monkeypatch.setattr(module, name, type(value)(value / 3))


@pytest.mark.parametrize("name", MODELS)
def test_loading_consults_no_default(name, tmp_path, monkeypatch):
    monkeypatch.setattr(targets, "ALL_PAIRS_UP_TO", 100)
    monkeypatch.setattr(targets, "NEGATIVES_PER_LINK", 2)
    fit = MODELS[name]().fit()
    fit.save(tmp_path / "fit.nc")
    expected = answers(name, fit)
    change_the_numbers(
        monkeypatch, attributes, targets, auto, default_kernels, default_pairs, paper
    )
    choosers = [(auto, "components"), (paper, "components"), (problem, "target_of")]
    choosers += [(entities, "encode"), (attributes, "_topic_map"), (base, "class_weights")]
    for module, chooser in [*choosers, (targets.TrainingSet, "priors")]:
        monkeypatch.setattr(module, chooser, sys.exit)
    loaded = mx.load(tmp_path / "fit.nc", KERNELS)
    assert_same(answers(name, loaded), expected)
    assert loaded.model.fit().log_evidence == pytest.approx(fit.log_evidence)


@pytest.mark.parametrize("name", MODELS)
def test_a_file_of_the_first_release_answers_as_it_did(name, tmp_path, monkeypatch):
    change_the_numbers(monkeypatch, auto, default_kernels)
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    loaded = mx.load(FOLDER / f"{name}.nc", KERNELS)
    assert_same(answers(name, loaded), expected)
    loaded.save(tmp_path / "again.nc")
    assert_same(answers(name, mx.load(tmp_path / "again.nc", KERNELS)), expected)


def test_the_sample_of_negatives_is_that_of_the_first_release():
    links = pd.DataFrame({"a": np.arange(799), "b": np.arange(799) + 1})
    relation = mx.Relation(links, WITHIN, directed=False, unlisted="false")
    rows = mx.MRGP({"user": bare(800)}, {"r": relation}).observations()
    assert (len(rows), int(rows["a"] @ rows["b"])) == (199967, 31888342800)


def test_a_model_of_the_first_release_can_be_cross_validated():
    model = mx.load(FOLDER / "graph.nc").model
    assert model.same_as(first_release.graph())
    assert mx.cross_validate(model, "r", folds=2).scores["AUC"] > 0.6


@pytest.mark.parametrize("structure", ["auto", "paper"])
def test_another_custom_kernel_is_refused(structure, tmp_path):
    likes(*ratings(), kernels=KERNELS, structure=structure).fit().save(tmp_path / "fit.nc")
    for path in (tmp_path / "fit.nc", FOLDER / "custom.nc"):
        with pytest.raises(ValueError, match=r"movie.* not the kernel that was saved"):
            mx.load(path, kernels={"movie": pm.gp.cov.ExpQuad(1, 2.0)})
