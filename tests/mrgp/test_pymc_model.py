"""The PyMC graph is the model that EP fits, and NUTS draws from it."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.ep.exact.prior import AdditivePrior
from mlxgp_pymc.mrgp.pymc_model import PyMCGraph
from models import movielens
from tests.mrgp.data import BETWEEN, WITHIN, bare, communities, drawn_values, likes, ratings, social

INTERPRETED = {"mode": "FAST_COMPILE"}
QUIET = {"progressbar": False, "cores": 1}


def prior_draws(model, draws):
    with model.build() as built:
        tree = pm.sample_prior_predictive(draws, random_seed=0, compile_kwargs=INTERPRETED)
    return built, model.result_from(type(tree).from_dict({"posterior": tree["prior"].to_dataset()}))


def with_factors():
    _, links = communities(size=6, links=8)
    relation = mx.Relation(links, WITHIN, directed=False, unlisted="false")
    label = mx.Label("user", pd.Series(["a", "b", "c", "a"]))
    return mx.MRGP({"user": bare(6)}, {"r": relation}, {"y": label}, rank=2, likelihood="probit")


def with_unlike_relations():
    """Their sizes, directions and likelihoods differ, so a batch of them is padded."""
    entities, rows = ratings(users=9, movies=5, count=25)
    relations = {
        f"r{size}": mx.Relation(
            communities(size=size, links=size)[1], WITHIN, directed=size == 7, unlisted="false"
        )
        for size in (6, 7, 9)
    }
    relations["likes"] = mx.Relation(rows, BETWEEN, "stars")
    return mx.MRGP(entities, relations, rank=2)


@pytest.mark.parametrize(
    "build",
    [with_factors, with_unlike_relations, lambda: social(structure="paper", wishart={"user": 5})],
)
def test_the_graph_has_the_likelihood_that_results_report(build):
    assert_graph_has_the_reported_likelihood(build())


def assert_graph_has_the_reported_likelihood(model):
    built, result = prior_draws(model, 2)
    point = {rv.name: result.idata["posterior"][rv.name][0, 1].to_numpy() for rv in built.free_RVs}
    for observed in built.observed_RVs:
        logp = pm.logp(observed, built.rvs_to_values[observed])
        expected = logp.eval(
            {built[name]: value for name, value in point.items()},
            on_unused_input="ignore",
            **INTERPRETED,
        )
        np.testing.assert_allclose(
            result.idata["log_likelihood"][observed.name][0, 1], expected, atol=1e-4, rtol=1e-3
        )
    assert all(
        variable.ndim == len(built.named_vars_to_dims.get(variable.name, ()))
        for variable in built.free_RVs
    )


@pytest.mark.parametrize(
    "build",
    [
        with_factors,
        with_unlike_relations,
        lambda: social(
            structure="paper",
            wishart={"user": 5},
            priors={"likes_mean": 0.3, "budget_movie_shared_profile": pm.Laplace.dist(0, 1)},
        ),
    ],
)
def test_the_packed_graph_is_the_named_one(build):
    problem = build().problem
    named, packed = PyMCGraph(problem), PyMCGraph(problem, is_packed=True)
    tree = pm.sample_prior_predictive(1, packed.model, random_seed=0, compile_kwargs=INTERPRETED)
    drawn = packed.unpack(tree)["prior"].to_dataset().isel(chain=0, draw=0)
    values = {name: array.to_numpy() for name, array in drawn.items()}
    assert len(packed.model.free_RVs) < len(named.model.free_RVs) / 4
    assert values.keys() == {variable.name for variable in named.model.unobserved_RVs}
    assert all(drawn[name].dims == named.model.named_vars_to_dims.get(name, ()) for name in values)
    logs = []
    for graph in (named, packed):
        given, point = graph.pack(values), {}
        for rv in graph.model.free_RVs:
            is_log = graph.model.rvs_to_transforms[rv] is not None
            value = np.log(given[rv.name]) if is_log else given[rv.name]
            point[graph.model.rvs_to_values[rv].name] = value
        logs.append(sum(map(np.sum, graph.model.compile_logp(sum=False, **INTERPRETED)(point))))
    assert logs[0] == pytest.approx(logs[1])


def test_the_graph_has_the_covariance_that_ep_uses():
    values = drawn_values(social(structure="paper"))
    model = social(structure="paper", priors=values)
    (component,) = model.problem.components
    _, result = prior_draws(model, 2000)
    latents = [result.draws.latent(part, part.target.rows).mean for part in component.predictors]
    drawn = np.hstack([latent.transpose(0, 2, 1).reshape(2000, -1) for latent in latents])
    layout = AdditivePrior(component.predictors)
    expected = layout.design @ layout.covariance(values) @ layout.design.T
    sd = np.sqrt(expected.diagonal())
    assert np.abs((np.cov(drawn.T) - expected) / np.outer(sd, sd)).max() < 0.13
    assert np.abs((drawn.mean(axis=0) - layout.mean(values).ravel()) / sd).max() < 0.1


@pytest.fixture(scope="module")
def fit_and_draws():
    entities, rows = ratings(users=14, movies=9, count=80)
    label = {"plan": mx.Label("user", pd.Series([True, False, True, False]))}
    values = likes(entities, rows, labels=label, structure="paper").fit().hyperparameters
    model = likes(entities, rows, labels=label, structure="paper", priors=values)
    return model.fit(), model.sample(1500, chains=2, random_seed=1, **QUIET), rows


def test_ep_and_nuts_agree_at_the_same_hyperparameters(fit_and_draws):
    fit, draws, rows = fit_and_draws
    assert draws.converged
    new = {"user": pd.DataFrame({"age": [20, 60], "job": "x"}, index=[98, 99])}
    for target, asked in (("likes", rows), ("plan", None)):
        gap = fit.predict(target, asked) - draws.predict(target, asked)
        assert abs(gap["probability"]).mean() < 0.01
    gap = fit.predict("plan", new=new) - draws.predict("plan", new=new)
    assert abs(gap["probability"]).max() < 0.03


def test_a_sampled_result_has_every_method(fit_and_draws, tmp_path):
    fit, draws, rows = fit_and_draws
    pd.testing.assert_series_equal(
        draws.variance_by_source("likes"), fit.variance_by_source("likes")
    )
    assert (draws.top("likes", 1)["movie_id"] == fit.top("likes", 1)["movie_id"]).mean() > 0.8
    np.testing.assert_allclose(
        *(r.soft_evidence("likes")["probability"] for r in (fit, draws)), atol=0.03
    )
    assert draws.plot_calibration("likes").get_title() == "likes: leave-one-out calibration"
    simulated = draws.sample_posterior_predictive(random_seed=0)["posterior_predictive"]["likes"]
    assert simulated.shape == (2, 1500, 80)
    np.testing.assert_allclose(
        simulated.mean(("chain", "draw")), draws.predict("likes", rows)["probability"], atol=0.04
    )
    draws.save(tmp_path / "draws.nc")
    assert mx.load(tmp_path / "draws.nc").predict("plan").equals(draws.predict("plan"))
    assert "Converged: 3,000 draws" in repr(draws)


def test_arviz_leave_one_out_agrees_with_eps_cavities(fit_and_draws):
    fit, draws, _ = fit_and_draws
    part = fit.model.problem.predictor("likes")
    cavities = part.target.tilted(fit.hyperparameters, *fit.posterior("likes").left_out(part))
    assert az.loo(draws.idata, var_name="likes").elpd == pytest.approx(
        cavities.log_z.sum(), abs=0.4
    )


def test_build_joins_a_users_model_and_takes_their_variables():
    entities, rows = ratings()
    with pm.Model(name="mine") as mine:
        model = likes(entities, rows, priors={"likes_mean": pm.Normal("level", 5, 0.01)}, rank=2)
        assert model.build() is mine
        prior = pm.sample_prior_predictive(3, random_seed=0, compile_kwargs=INTERPRETED)
    result = model.result_from(
        type(prior).from_dict({"posterior": prior["prior"].to_dataset()}), "mine"
    )
    assert result.hyperparameters["likes_mean"] == pytest.approx(5, abs=0.05)
    with pytest.raises(ValueError, match="not of this model"):
        model.result_from(result.idata)


@pytest.mark.slow
def test_nuts_and_the_low_rank_solver_agree_on_latent_factors():
    entities, rows = ratings(users=60, movies=40, count=1400, interaction=1.5)
    model = likes(entities, rows[:1100], rank=3)
    fit, draws = model.fit(), model.sample(300, tune=300, chains=2, random_seed=1, **QUIET)
    gap = fit.predict("likes", rows[1100:]) - draws.predict("likes", rows[1100:])
    assert abs(gap["probability"]).mean() < 0.04
    scores = [float(result.log_density("likes", rows[1100:]).mean()) for result in (fit, draws)]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)
    assert model.sample_prior_predictive(5, random_seed=0)["prior_predictive"]["likes"].shape == (
        1,
        5,
        1100,
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("argument", ["kernels", "entities"])
def test_the_fit_is_as_unsure_as_nuts_of_new_drug_target_pairs(shared, argument):
    binds, drug, target = (
        pd.read_csv(shared / "data" / "drug-targets" / f"{name}.csv", index_col=0)
        for name in ("interactions", "drug_similarity", "target_similarity")
    )
    relations = {"binds": mx.Relation.from_matrix(binds, ("drug", "target"))}
    whole = mx.MRGP(relations=relations, **{argument: {"drug": drug, "target": target}})
    hidden = np.random.default_rng(1).random(binds.size) < 0.2
    model, rows = whole.with_hidden("binds", hidden), whole.observations()[hidden]
    results = model.fit(), model.sample(500, tune=300, chains=2, random_seed=1, **QUIET)
    ep, nuts = (result.predict(rows) for result in results)
    assert (abs(ep["sd"] / nuts["sd"] - 1) < 0.2).mean() > 0.8
    assert (abs(ep["mean"] - nuts["mean"]) / nuts["sd"]).mean() < 0.2


@pytest.mark.slow
def test_ep_and_nuts_agree_on_a_movielens_subset(public_data):
    data = public_data("movielens")
    subset = movielens.subset(movielens.likes(data))
    learned = movielens.model(data, subset, subset[:0], "paper")
    entities = {name: found.table for name, found in learned.problem.data.entities.items()}
    model = likes(entities, subset, structure="paper", priors=learned.fit().hyperparameters)
    results = model.fit(), model.sample(chains=2, random_seed=1, **QUIET)
    ep, nuts = (result.predict("likes", subset)["probability"] for result in results)
    assert abs(ep - nuts).mean() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"structure": "paper"}, {"rank": 1}])
def test_simulation_based_calibration(options):
    """The rank of a true value among its posterior draws is uniform."""
    nutpie = pytest.importorskip("nutpie")
    replicates, entities, rows = 120, {"user": bare(6), "movie": bare(5)}, ratings(0, 6, 5, 14)[1]
    model = likes(entities, rows, **options)
    prior = model.sample_prior_predictive(replicates, random_seed=0)
    # With the values as data, one compiled model serves every replicate.
    with model.build() as built:
        values = pm.Data("values", rows["liked"].to_numpy(int))
        built.rvs_to_values[built["likes"]] = values
    compiled, ranks = nutpie.compile_pymc_model(built), []
    names = [*model.identified, "likes_user_effect"]
    for replicate in range(replicates):
        simulated = compiled.with_data(
            values=prior["prior_predictive"]["likes"][0, replicate].to_numpy()
        )
        tree = nutpie.sample(
            simulated,
            draws=490,
            tune=250,
            chains=1,
            seed=replicate,
            target_accept=0.9,
            progress_bar=False,
        )
        below = (
            tree["posterior"][name][0, ::10] < prior["prior"][name][0, replicate].to_numpy()
            for name in names
        )
        ranks.append([np.ravel(draws.sum("draw"))[0] for draws in below])
    counts = np.array([np.bincount(column // 10, minlength=5) for column in np.array(ranks).T])
    assert stats.chisquare(counts, axis=1).pvalue.min() > 0.01 / len(names)
