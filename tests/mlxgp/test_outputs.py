"""Plain and linear experts, counts and several outputs, against peers and quadrature."""

from datetime import timedelta
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr
from hmmlearn.hmm import GaussianHMM, PoissonHMM
from scipy import special, stats

import mlxgp_pymc as mx
from models import change_points, growth

WEIGHT = 2.5
PERSISTENCE = f"{WEIGHT} expert(e, t) => expert(e, t+1)"
PLAIN = mx.Expert(amplitude=0)
KINDS = {"count": "poisson", "flag": "bernoulli"}


def simulate(n=120, seed=0):
    rng, z = np.random.default_rng(seed), np.arange(n) // 30 % 2
    u = rng.normal(size=n)
    return pd.DataFrame(
        {
            "t": np.arange(n),
            "z": z,
            "u": u,
            "level": 2 * z + rng.normal(size=n),
            "line": np.where(z, 2, -1) * u + rng.normal(0, 0.5, n),
            "count": rng.poisson(np.where(z, 8, 2)),
            "flag": rng.random(n) < np.where(z, 0.9, 0.2),
        }
    )


def as_markov_chain(peer):
    peer.startprob_ = np.full(peer.n_components, 1 / peer.n_components)
    peer.transmat_ = special.softmax(WEIGHT * np.eye(peer.n_components), axis=1)
    return peer


@pytest.mark.parametrize("n", [120, 700])
def test_plain_experts_smooth_as_hmmlearn_does(n):
    data, outputs = simulate(n), ["level", "line"]
    means, sds = np.array([[0, 0], [2, 1], [1, -1.0]]), np.array([[1, 1], [1.2, 2], [0.5, 0.7]])
    experts = {
        name: mx.Expert(amplitude=0, mean=dict(zip(outputs, m)), noise=dict(zip(outputs, s)))  # noqa: B905
        for name, m, s in zip("ABC", means, sds, strict=True)
    }
    fit = mx.MLxGP(data, "t", outputs, experts, PERSISTENCE, likelihood="normal").fit()
    peer = as_markov_chain(GaussianHMM(3))
    peer.means_, peer.covars_ = means, sds**2
    log_p, expected = peer.score_samples(data[outputs].to_numpy())
    np.testing.assert_allclose(fit.assignments, expected, atol=1e-8)
    assert fit.log_evidence == pytest.approx(log_p, abs=1e-8)


def test_plain_counts_smooth_as_hmmlearn_does():
    data, rates = simulate(), np.array([2.0, 7.0])
    experts = {
        "A": mx.Expert(amplitude=0, mean=np.log(2)),
        "B": mx.Expert(amplitude=0, mean=np.log(7)),
    }
    fit = mx.MLxGP(data, "t", "count", experts, PERSISTENCE, likelihood="poisson").fit()
    peer = as_markov_chain(PoissonHMM(2))
    peer.lambdas_ = rates[:, None]
    np.testing.assert_allclose(fit.assignments, peer.predict_proba(data[["count"]]), atol=1e-8)
    np.testing.assert_allclose(fit.predict()["expert_mean"], np.tile(rates, (len(data), 1)))
    assert fit.predict(gate="paper")["mean"].to_numpy()[[15, 45]] == pytest.approx(rates, abs=0.2)


def test_linear_experts_filter_as_statsmodels_does():
    data, stay = simulate(), special.expit(WEIGHT)
    experts = {
        "A": mx.Expert(amplitude=0, mean=0.1, linear="u", slope=-1, noise=0.6),
        "B": mx.Expert(amplitude=0, mean=-0.2, linear="u", slope=2, noise=0.9),
    }
    fit = mx.MLxGP(data, "t", "line", experts, PERSISTENCE, likelihood="normal").fit()
    centred = data["u"] - data["u"].mean()
    peer = sm.tsa.MarkovRegression(data["line"], 2, exog=centred, switching_variance=True)
    expected = peer.smooth([stay, 1 - stay, 0.1, -0.2, -1, 2, 0.6**2, 0.9**2])
    np.testing.assert_allclose(fit.filtered, expected.filtered_marginal_probabilities, atol=1e-8)
    np.testing.assert_allclose(fit.assignments, expected.smoothed_marginal_probabilities, atol=1e-8)


@pytest.mark.parametrize(
    ("y", "family"), [("count", sm.families.Poisson()), ("flag", sm.families.Binomial())]
)
def test_one_plain_expert_is_a_generalised_linear_model(y, family):
    data, broad = simulate().astype({"flag": int}), pm.Normal.dist(0, 100)
    expert = mx.Expert(amplitude=0, mean=broad, linear=["z", "u"], slope=broad)
    fit = mx.MLxGP(data, "t", y, {"A": expert}, likelihood=KINDS[y]).fit()
    peer = sm.GLM(data[y], sm.add_constant(data[["z", "u"]]), family).fit()
    found = fit.hyperparameters.loc["A", ["slope_z", "slope_u"]].to_numpy()
    assert (np.abs(found - peer.params[1:]) < 0.1 * peer.bse[1:]).all()
    np.testing.assert_allclose(fit.predict()["mean"], peer.fittedvalues, rtol=0.02)


@pytest.mark.parametrize("solver", ["state-space", "dense"])
def test_a_trend_under_a_process_is_taken_from_each_row(solver):
    data = simulate(40).assign(t=np.arange(40) // 2)
    expert = mx.Expert(mean=0.3, amplitude=0.7, lengthscale=3, noise=0.5, linear=["u", "t"])
    fit = mx.MLxGP(data, "t", "line", {"A": expert}, likelihood="normal").fit(solver=solver)
    columns = (data[["u", "t"]] - data[["u", "t"]].mean()).to_numpy()
    K = 0.7**2 * pm.gp.cov.Matern52(1, 3.0)(1.0 * data[["t"]].to_numpy()).eval()
    precision, residual = np.linalg.inv(K + 0.25 * np.eye(40)), data["line"].to_numpy() - 0.3
    prior = np.diag((columns.std(axis=0) / (2.5 * data["line"].std(ddof=0))) ** 2)
    slopes = np.linalg.solve(
        columns.T @ precision @ columns + prior, columns.T @ precision @ residual
    )
    np.testing.assert_allclose(fit.hyperparameters[["slope_u", "slope_t"]], [slopes], atol=1e-4)
    expected = 0.3 + columns @ slopes + K @ precision @ (residual - columns @ slopes)
    np.testing.assert_allclose(fit.predict()["mean"], expected, atol=1e-3)


@pytest.mark.parametrize("kernel", [pm.gp.cov.Matern32, pm.gp.cov.ExpQuad])
def test_processes_under_counts_and_booleans_match_enumeration_and_quadrature(kernel):
    data = pd.DataFrame({"t": [0.0, 1, 2], "count": [1, 3, 6], "flag": [False, None, True]})
    means = {"count": (0.3, 1.6), "flag": (-1.0, 1.0)}
    experts = {
        name: mx.Expert(kernel, {y: means[y][k] for y in means}, amplitude=0.5, lengthscale=2)
        for k, name in enumerate("AB")
    }
    rule = "1 expert(e, t) => expert(e, t+1)"
    fit = mx.MLxGP(data, "t", list(KINDS), experts, rule, likelihood=KINDS).fit()
    K = 0.25 * kernel(1, 2.0)(data[["t"]].to_numpy()).eval()
    nodes, weights = special.roots_hermitenorm(20)
    grid, mass = (
        np.array(list(product(each, repeat=3))) for each in (nodes, weights / weights.sum())
    )
    worlds, joint = np.array(list(product((0, 1), repeat=3))), []
    for z in worlds:
        f = grid @ np.linalg.cholesky(K * np.equal.outer(z, z)).T
        counts = stats.poisson.pmf([1, 3, 6], np.exp(f + np.take(means["count"], z)))
        flags = special.expit((f + np.take(means["flag"], z))[:, ::2] * [-1, 1])
        each = [mass.prod(axis=1) @ terms.prod(axis=1) for terms in (counts, flags)]
        joint.append(np.prod(each) * np.exp((np.diff(z) == 0).sum()) / (2 * (1 + np.e) ** 2))
    np.testing.assert_allclose(fit.assignments[:, 1], joint @ worlds / sum(joint), atol=0.02)
    assert fit.log_evidence == pytest.approx(np.log(sum(joint)), abs=0.15)


@pytest.fixture(scope="module")
def mixed():
    data = simulate()
    data.loc[::5, "level"] = data.loc[1::7, "count"] = np.nan
    expert = mx.Expert(amplitude={"count": 0, "line": 0}, linear={"line": ["u"]})
    outputs = ["level", "line", "count", "flag"]
    return mx.MLxGP(data, "t", outputs, dict.fromkeys("AB", expert), likelihood=KINDS).fit()


def test_mixed_outputs_are_fitted_predicted_told_and_drawn(mixed):
    data, predicted = mixed.model.data, mixed.predict()
    assert (mixed.assignments.argmax("expert") == data["z"]).mean() > 0.97
    assert mixed.hyperparameters["line_slope_u"].to_numpy() == pytest.approx([-1, 2], abs=0.2)
    assert predicted["mean"].dims == ("row", "output")
    assert predicted["expert_mean"].dims == ("row", "expert", "output")
    averaged = (predicted["weight"] * predicted["expert_mean"]).sum("expert")
    xr.testing.assert_allclose(averaged, predicted["mean"])
    for words in ("count has a rate of", "slope of line on u", "flag is true", "typical duration"):
        assert words in mixed.explain()
    assert [panel.get_ylabel() for panel in mixed.plot()] == mixed.model.y
    assert "log rate" in repr(mixed)


def test_a_missing_cell_is_summed_out_of_the_joint_density(mixed):
    rows = mixed.model.data.iloc[[29] * 3].assign(flag=[True, False, None])
    true, false, either = mixed.log_density(rows).to_numpy()
    assert np.logaddexp(true, false) == pytest.approx(either, abs=1e-6)


def test_saved_outputs_answer_and_apply_alike(mixed, tmp_path):
    mixed.save(tmp_path / "fit.nc")
    loaded, later = mx.load(tmp_path / "fit.nc"), simulate(50, seed=1)
    xr.testing.assert_allclose(loaded.predict(), mixed.predict())
    loaded.apply(later).save(tmp_path / "later.nc")
    xr.testing.assert_allclose(
        mx.load(tmp_path / "later.nc").predict(), mixed.apply(later).predict()
    )


def test_cross_validation_scores_each_output_or_one_given_the_others():
    model = mx.MLxGP(
        simulate(),
        "t",
        ["level", "count"],
        {"A": PLAIN, "B": PLAIN},
        "",
        likelihood={"count": "poisson"},
    )
    rows, cells = (
        mx.cross_validate(model, target, folds=2, n_jobs=1) for target in (None, "level")
    )
    assert cells.scores["RMSE"] < 0.9 * rows.scores["RMSE[level]"]
    assert rows.scores["coverage[count]"] > 0.9


def test_a_wild_cell_is_passed_over_but_a_long_tail_is_not():
    data = simulate(600).assign(slow=np.random.default_rng(1).normal(size=600))
    data.loc[120:139, "slow"] += 7.0
    data.loc[7, "u"] = 1e4
    found = mx.MLxGP(data, "t", ["u", "slow"], {"A": PLAIN}).fit().hyperparameters.loc["A"]
    assert found["u_noise"] == pytest.approx(data["u"].drop(7).std(), rel=0.02)
    assert found["slow_noise"] == pytest.approx(data["slow"].std(), rel=0.02)


def test_many_regimes_of_many_outputs_are_parted():
    rng, z = np.random.default_rng(0), np.repeat([0, 1, 2, 0, 3, 4, 5, 1], 40)
    data = pd.DataFrame(rng.normal(rng.normal(size=(6, 5))[z], rng.uniform(0.3, 1.5, (6, 5))[z]))
    experts, rule = dict.fromkeys("ABCDEF", PLAIN), "10 expert(e, t) => expert(e, t+1)"
    fit = mx.MLxGP(data.assign(t=np.arange(len(z))), "t", list(data), experts, rule).fit()
    assert (fit.assignments.argmax("expert") == z).mean() > 0.97


def test_a_stretch_lasts_its_least_duration():
    data = simulate().assign(t=pd.date_range("2020", periods=120, freq="min"))
    lasting = mx.Expert(amplitude=0, min_duration=timedelta(minutes=6))
    fit = mx.MLxGP(data, "t", "level", {"A": lasting, "B": lasting}, "").fit()
    for world in fit.worlds()[:, :120]:
        assert np.diff(np.flatnonzero(np.diff(world, prepend=-1))).min() >= 6
    assert "minutes for A" in fit.explain()


def test_linear_experts_cut_a_running_total_where_it_turns():
    t = np.arange(200)
    total = np.cumsum(np.random.default_rng(0).normal(np.where(t < 120, 1, 3), 0.3))
    line = mx.Expert(amplitude=0, linear=["t"])
    fit = mx.MLxGP(pd.DataFrame({"t": t, "y": total}), "t", "y", {"A": line, "B": line}).fit()
    assert fit.change_points()["at"].tolist() == pytest.approx([120], abs=3)


@pytest.mark.parametrize("changes", [[], [40, 90]])
def test_the_recipe_counts_changes_in_level_and_slope(changes):
    t = np.arange(130)
    shape = 5.0 * (t >= 40) + (t >= 90) * (4 - 0.2 * (t - 90)) if changes else 0.03 * t
    data = pd.DataFrame({"t": t, "y": shape + np.random.default_rng(0).normal(0, 0.7, 130)})
    found = change_points.model(data, "t", "y", most_changes=4).fit().change_points()
    assert found["at"].tolist() == changes


@pytest.mark.parametrize(
    ("y", "expert", "options", "message"),
    [
        ("level", {}, {"likelihood": "poisson"}, "'level', row 3: .* is negative"),
        ("half", {}, {"likelihood": "poisson"}, "'half', row 1: 0.5 is not a whole number"),
        ("count", {}, {"likelihood": "bernoulli"}, "'count', row .* is not true or false"),
        ("count", {"noise": 1}, {"likelihood": "poisson"}, "has no noise"),
        ("count", {}, {"likelihood": "poisson", "levels": True}, "not for counts"),
        (["level", "lvl"], {}, {}, "no column 'lvl'"),
        (["level", "level"], {}, {}, "different columns"),
        (["level", "line"], {"mean": {"lin": 0}}, {}, "mean names 'lin'.*Did you mean 'line'"),
        (["level", "line"], {}, {"likelihood": {"count": "poisson"}}, "likelihood names 'count'"),
        ("level", {"linear": ["uu"]}, {}, "no column 'uu'"),
        ("level", {"linear": ["level"]}, {}, "which is an output"),
        ("level", {"slope": 1}, {}, "needs linear="),
        ("level", {"amplitude": -1}, {}, "positive"),
    ],
)
def test_a_mistake_is_named(y, expert, options, message):
    data = simulate().assign(half=lambda rows: rows["t"] / 2)
    with pytest.raises(ValueError, match=message):
        mx.MLxGP(data, "t", y, {"A": mx.Expert(**expert)}, **options)


def test_a_prediction_that_ignores_measurements_points_to_apply(mixed):
    rows = mixed.model.data
    assert "apply()" in repr(mixed.predict(rows))
    assert "apply()" not in repr(mixed.predict(rows.drop(columns=mixed.model.y)))


def test_the_coal_counts_change_once(shared):
    data, plain = pd.read_csv(shared / "data/small/coal.csv"), mx.Expert(amplitude=0)
    model = mx.MLxGP(data, "year", "disasters", {"A": plain, "B": plain}, likelihood="poisson")
    (year,) = model.fit().change_points()["at"]
    assert 1886 <= year <= 1894


def test_plain_experts_date_recessions_as_statsmodels_does(shared):
    data = pd.read_csv(shared / "data/labelled-series/series.csv.gz").query("series == 'gnp'")
    theirs = sm.tsa.MarkovRegression(data["y"].to_numpy(), 2).fit()
    recession = theirs.smoothed_marginal_probabilities[:, theirs.params[2:4].argmin()] > 0.5
    ours = growth.model(data, "t", "y").fit().assignments.sel(expert="Recession") > 0.5
    assert (ours == recession).mean() > 0.97
    assert (ours == data["truth"].to_numpy()).mean() > 0.93
