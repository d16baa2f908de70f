"""When regimes keep to their levels, and what the fit then makes of real series."""

import numpy as np
import pandas as pd
import pytest

import mlxgp_pymc as mx
from benchmarks import mlxgp_regimes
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
