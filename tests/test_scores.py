import numpy as np
import pytest
from sklearn import metrics

from mlxgp_pymc import scores


@pytest.mark.parametrize("seed", range(3))
def test_measures_equal_independent_answers(seed):
    rng = np.random.default_rng(seed)
    truth, tied = rng.random(50) < 0.3, rng.integers(1, 10, 50) / 10
    observed = rng.normal(size=50)
    wins = np.sign(tied[truth, None] - tied[~truth])
    assert scores.auc(truth, tied) == pytest.approx((1 + wins.mean()) / 2)
    assert scores.cmll(truth, tied) == pytest.approx(-metrics.log_loss(truth, tied) * 50)
    error = metrics.root_mean_squared_error(observed, tied)
    assert scores.nrmse(observed, tied) == pytest.approx(error / (observed.max() - observed.min()))


def test_certainty_scores_zero_or_minus_infinity():
    assert scores.cmll([True, False], [1.0, 0.0]) == 0
    assert scores.cmll([True, False], [1.0, 1.0]) == -np.inf


def test_an_undefined_measure_says_why():
    with pytest.raises(ValueError, match="both true and false"):
        scores.auc([True, True], [0.1, 0.2])
    with pytest.raises(ValueError, match="are equal"):
        scores.nrmse([2, 2], [1, 3])
