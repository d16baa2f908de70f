"""When regimes keep to their levels, and what the fit then makes of real series."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import signal

import mlxgp_pymc as mx
from benchmarks import mlxgp_fields, mlxgp_regimes
from mlxgp_pymc.mlxgp.em import levels
from models import motorcycle, regimes


def test_the_papers_model_is_kept_where_it_fits():
    models = [motorcycle.model(), *(mlxgp_regimes.simulated(seed).model for seed in range(1, 7))]
    assert all("levels=False" in repr(model) for model in models)


def test_printing_shows_the_choice_that_the_fit_makes(public_data):
    model = regimes.run_log(public_data("run_log"))
    assert "levels=True" in repr(model)
    assert "levels=True" in repr(model.fit())


@pytest.mark.parametrize(("n_levels", "duration"), [(4, 25), (8, 1), (12, 20)])
def test_each_separate_level_gets_an_expert(n_levels, duration):
    truth = np.arange(240) // duration % n_levels
    data = pd.DataFrame({"t": range(240), "y": np.random.default_rng(0).normal(4 * truth, 0.3)})
    fit = mx.MLxGP(data, "t", "y", n_levels).fit()
    assert regimes.share_right(fit, pd.Series(truth)) == 1


def test_separate_levels_of_a_field_each_get_an_expert():
    assert mlxgp_fields.share_right("three levels", 10, levels=False) < 0.7
    assert mlxgp_fields.share_right("three levels", 10) > 0.97


@pytest.mark.parametrize("kind", ["one smooth surface", "two textures", "a step on a slope"])
def test_a_field_without_separate_levels_keeps_the_papers_model(kind):
    for seed in range(8):
        data = mlxgp_fields.simulate(kind, seed)
        assert "levels=False" in repr(mx.MLxGP(data, list(data.filter(like="x")), "y", 2))


def test_fields_that_differ_only_by_their_groups_offsets_have_no_levels():
    data = mlxgp_fields.simulate("one smooth surface", 2)
    both = pd.concat([data.assign(farm="a"), data.assign(farm="b", y=data["y"] + 20)])
    model = mx.MLxGP(both, list(data.filter(like="x")), "y", 2, group="farm")
    assert (levels.find_levels(model.problem) == -1).all()


def walk(seed):
    shocks = np.random.default_rng(seed).normal(size=500)
    return pd.DataFrame({"t": range(400), "y": signal.lfilter([1], [1, -0.99], shocks)[100:]})


def test_a_random_walk_has_no_sure_change():
    for data in map(walk, range(6)):
        assert not (mx.MLxGP(data, "t", "y", 2).fit().change_points()["probability"] > 0.9).any()


@pytest.mark.filterwarnings("ignore:.*too few draws")
def test_every_path_takes_the_rough_kernel_unless_a_kernel_is_given(tmp_path):
    model = mx.MLxGP(walk(0), "t", "y", 2)
    sampled = model.sample(5, tune=5, chains=1, random_seed=0, quiet=True)
    again = model.result_from(sampled.idata)
    again.save(tmp_path / "draws.nc")
    others = again, mx.load(tmp_path / "draws.nc"), again.apply(walk(1)), model.fit()
    assert all("The kernel is Matern12" in repr(each) for each in (model, sampled, *others))
    with pytest.raises(ValueError, match="not made with levels=False"):
        mx.MLxGP(walk(0), "t", "y", 2, levels=False).result_from(sampled.idata)
    smooth = dict.fromkeys("AB", mx.Expert(pm.gp.cov.Matern52))
    assert "Matern12" not in repr(mx.MLxGP(walk(0), "t", "y", smooth))
    assert "Matern12" not in repr(mx.MLxGP(walk(0), "t", "y", 2, levels=False))


@pytest.mark.parametrize("jitter", [0, 1e-12, 0.01])
def test_coarse_rounding_is_no_regime(jitter):
    rng, truth = np.random.default_rng(0), np.arange(600) // 200 % 2
    y = np.round(rng.normal(32.3 - truth, 0.3)) + jitter * rng.integers(-1, 2, 600)
    fit = mx.MLxGP(pd.DataFrame({"t": range(600), "y": y}), "t", "y", 2).fit()
    assert regimes.share_right(fit, pd.Series(truth)) > 0.98


def test_the_evidence_follows_the_units_of_y():
    data = regimes.simulate_series(200)
    first, second = (
        mx.MLxGP(data.assign(value=scale * data["value"]), "time", "value", 2, levels=True).fit()
        for scale in (1, 1000)
    )
    assert first.log_evidence - second.log_evidence == pytest.approx(200 * np.log(1000), abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"levels": "yes"}, "levels must be"), ({"likelihood": "robus"}, "robust")],
)
def test_an_unknown_choice_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mx.MLxGP(regimes.simulate_series(50), "time", "value", 2, **options)


@pytest.mark.parametrize("rules", mlxgp_regimes.RULES.values(), ids=mlxgp_regimes.RULES)
def test_labelled_series_are_found_from_names_alone(shared, monkeypatch, rules):
    monkeypatch.setenv("MLXGP_LABELLED_SERIES", str(shared / "data/labelled-series/series.csv.gz"))
    right = {
        name: mlxgp_regimes.is_right(case.model.fit().site_probabilities, case).mean()
        for name, case in mlxgp_regimes.labelled_series(rules)
    }
    assert right["run-log"] >= 0.98
    assert np.mean(list(right.values())) >= 0.86
