import pytest

import mlxgp_pymc as mx
from mlxgp_pymc import progress
from models import regimes
from tests import small_models


@pytest.fixture
def bars(monkeypatch):
    """One entry for each bar that is opened, were all work long."""
    opened, bar = [], progress._bar
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(progress, "_bar", lambda: opened.append(1) or bar())
    return opened


def wide():
    return mx.MLxGP(regimes.simulate_ground(16), ["east", "north"], "height", 2)


@pytest.mark.parametrize("make", [wide, small_models.mrgp])
def test_a_fit_can_hide_every_bar(make, bars):
    model = make()
    bars.clear()
    fit = model.fit(progressbar=False)
    assert not bars
    assert make is not wide or "Monte Carlo" in repr(fit)
    model.fit()
    assert bars


@pytest.mark.parametrize("shown", [False, True])
def test_cross_validation_has_one_bar_at_most(shown, bars):
    model = small_models.mlxgp()
    bars.clear()
    mx.cross_validate(model, folds=2, progressbar=shown)
    assert len(bars) == shown
