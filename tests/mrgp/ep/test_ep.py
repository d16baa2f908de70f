"""Both solvers against independent answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.ep.exact.prior import AdditivePrior
from mlxgp_pymc.mrgp.ep.exact.propagation import AdditiveModel, propagate
from mlxgp_pymc.mrgp.ep.low_rank import pair_sites
from mlxgp_pymc.mrgp.terms import auto
from tests.mrgp.data import bare, communities, drawn_values, likes, ratings, social

LINKS = {"logistic": special.expit, "probit": special.ndtr}
GRID = np.linspace(-9, 9, 1201)


def sequential_ep(prior_mean, covariance, y, link):
    """Algorithm 3.5 of Rasmussen and Williams, with moments by quadrature."""
    precision, shift = np.zeros((2, len(y)))
    mean, posterior = prior_mean.copy(), covariance.copy()
    for _ in range(25):
        for i in range(len(y)):
            v = 1 / (1 / posterior[i, i] - precision[i])
            m = v * (mean[i] / posterior[i, i] - shift[i])
            x = m + np.sqrt(v) * GRID
            weights = np.exp(-(GRID**2) / 2) * link((2 * y[i] - 1) * x)
            first = np.average(x, weights=weights)
            second = np.average((x - first) ** 2, weights=weights)
            precision[i], shift[i] = 1 / second - 1 / v, first / second - m / v
            posterior = np.linalg.solve(np.eye(len(y)) + covariance * precision, covariance)
            mean = prior_mean + posterior @ (shift - precision * prior_mean)
    return mean, np.sqrt(posterior.diagonal())


def at_drawn_values(entities, rows, value="liked", **options):
    """A model with every hyperparameter fixed, and the prior of its observed latents."""
    values = drawn_values(likes(entities, rows, value, **options))
    model = likes(entities, rows, value, priors=values, **options)
    layout = AdditivePrior([model.problem.predictor("likes")])
    covariance = layout.design @ layout.covariance(values) @ layout.design.T
    return model, layout.mean(values).ravel(), covariance, values


@pytest.mark.parametrize("likelihood", LINKS)
@pytest.mark.parametrize(("count", "space"), [(10, "observation"), (50, "entity")])
def test_ep_equals_sequential_ep(likelihood, count, space):
    entities, rows = ratings(count=count)
    model, *prior, _ = at_drawn_values(entities, rows, structure="paper", likelihood=likelihood)
    fit = model.fit()
    assert (fit.algorithm, fit.converged) == (f"EP in {space} space", True)
    mean, sd = sequential_ep(*prior, rows["liked"].to_numpy(), LINKS[likelihood])
    predicted = fit.predict("likes", rows)
    np.testing.assert_allclose(predicted["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(predicted["sd"], sd, atol=1e-4)


@pytest.mark.parametrize("likelihood", LINKS)
def test_probabilities_and_evidence_match_quadrature(likelihood):
    rows = pd.DataFrame(
        {"user_id": [0, 0, 1, 1], "movie_id": [0, 1, 0, 1], "liked": [1, 0, 1, None]}
    )
    entities = {"user": bare(2), "movie": bare(2)}
    model, mean, covariance, _ = at_drawn_values(
        entities, rows, structure="paper", likelihood=likelihood
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    grid = np.stack(np.meshgrid(nodes, nodes, nodes), axis=-1).reshape(-1, 3)
    mass = np.einsum("i,j,k->ijk", weights, weights, weights).ravel() / weights.sum() ** 3
    xi, link = mean + grid @ np.linalg.cholesky(covariance).T, LINKS[likelihood]
    mass *= link(xi * [1, -1, 1]).prod(axis=1)
    fourth = xi[:, 1] + xi[:, 2] - xi[:, 0]  # An additive model leaves it no freedom.
    fit = model.fit()
    assert fit.log_evidence == pytest.approx(np.log(mass.sum()), abs=1e-3)
    expected = np.average(link(np.column_stack([xi, fourth])), weights=mass, axis=0)
    np.testing.assert_allclose(fit.predict("likes", rows)["probability"], expected, atol=1e-3)


@pytest.mark.parametrize("count", [10, 50])
def test_real_values_give_the_exact_gaussian_answer(count):
    entities, rows = ratings(count=count)
    model, mean, covariance, values = at_drawn_values(entities, rows, "stars", structure="paper")
    noisy = covariance + model.problem.predictor("likes").target.noise_variance(values) * np.eye(
        count
    )
    fit, y = model.fit(), rows["stars"].to_numpy()
    assert fit.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(y, mean, noisy), abs=1e-4
    )
    expected = mean + covariance @ np.linalg.solve(noisy, y - mean)
    np.testing.assert_allclose(fit.predict("likes", rows)["mean"], expected, atol=1e-5)


def lone_label():
    groups, links = communities(size=18, links=40)
    relation = mx.Relation(links, {"a": "user", "b": "user"}, directed=True)
    return mx.MRGP({"user": bare(18)}, {"r": relation}, {"g": mx.Label("user", groups[:10])})


@pytest.mark.parametrize(
    "build", [lone_label, lambda: social(structure="paper", wishart={"user": 6})]
)
def test_the_evidence_gradient_matches_finite_differences(build):
    model = build()
    (component,) = model.problem.components
    parameters, layout = component.parameters, AdditivePrior(component.predictors)

    def solve(free):
        problem = AdditiveModel(layout, parameters.values(free))
        return propagate(problem, problem.first_sites(), 1e-8)[0]

    free = parameters.unconstrained(drawn_values(model))
    gradient = parameters.pull_back(free, solve(free).gradient())
    differences = [
        (solve(free + step).log_evidence() - solve(free - step).log_evidence()) / 2e-4
        for step in 1e-4 * np.eye(len(free))
    ]
    np.testing.assert_allclose(gradient, differences, atol=1e-3)
    assert np.abs(gradient).max() > 0.3


def test_pair_moments_match_simulation():
    rng = np.random.default_rng(0)
    roots, means = 0.4 * rng.normal(size=(2, 3, 3)), rng.normal(size=(2, 3))
    blank = pair_sites.PairEnds(np.zeros(1, int), np.zeros((1, 3)), np.zeros(1), np.zeros(1))
    ours, theirs = (
        pair_sites.EntityMoments(m[None], (r @ r.T)[None])
        for m, r in zip(means, roots, strict=True)
    )
    signs = np.array([0.0, 1, -1])
    _, (mean, variance, rest, rest_variance) = pair_sites.pair_moments(
        blank, ours, blank, theirs, signs
    )
    a, b = (m + rng.normal(size=(400_000, 3)) @ r.T for m, r in zip(means, roots, strict=True))
    latent = a[:, 0] + b[:, 0] + (a * b) @ signs
    assert (mean + rest)[0] == pytest.approx(latent.mean(), abs=0.01)
    assert (variance + rest_variance)[0] == pytest.approx(latent.var(), rel=0.02)


def exactly_solved(model):
    """A fit by the exact solver, with the mean integrated out as the low-rank solver does it."""
    (component,) = model.problem.components
    exact = replace(component, solver="exact", learn_from=None)
    return mx.MRGP._of(replace(model.problem, components=(exact,))).fit()


@pytest.mark.parametrize("value", ["liked", "stars"])
def test_the_low_rank_solver_agrees_with_the_exact_one(value):
    entities, rows = ratings(users=80, movies=50, count=1500)
    known, held_out = rows[:1200], rows[1200:]
    low_rank = likes(entities, known, value, rank=0).fit()
    exact = exactly_solved(likes(entities, known, value, rank=0))
    assert (low_rank.algorithm, exact.algorithm) == ("low-rank EP", "EP in entity space")
    ours, theirs = (fit.predict("likes", held_out) for fit in (low_rank, exact))
    assert abs(ours["mean"] - theirs["mean"]).mean() < 0.15 * theirs["sd"].mean()
    assert abs(ours["sd"] / theirs["sd"] - 1).mean() < 0.1
    scores = [fit.log_density("likes", held_out).mean() for fit in (low_rank, exact)]
    assert abs(scores[0] - scores[1]) < 0.005


def test_the_low_rank_evidence_is_close_to_the_exact_one():
    entities, rows = ratings(users=80, movies=50, count=600)
    model = at_drawn_values(entities, rows, rank=0)[0]
    assert model.fit().log_evidence == pytest.approx(exactly_solved(model).log_evidence, rel=0.01)


def test_many_labels_move_to_the_low_rank_solver_at_little_cost(monkeypatch):
    groups, links = communities(size=600, links=2400, mixing=0.45)
    relation, label = (
        mx.Relation(links, {"a": "user", "b": "user"}, directed=False),
        mx.Label("user", groups[:200]),
    )
    held_out = pd.DataFrame({"user": groups.index, "g": groups})[200:]
    exact = mx.MRGP({"user": bare(600)}, {"r": relation}, {"g": label}).fit()
    monkeypatch.setattr(auto, "EXACT_LABELS", 100)
    low_rank = mx.MRGP({"user": bare(600)}, {"r": relation}, {"g": label}).fit()
    assert (exact.algorithm, low_rank.algorithm) == ("EP in observation space", "low-rank EP")
    scores = [float(fit.log_density("g", held_out).mean()) for fit in (exact, low_rank)]
    assert scores[0] > -0.5
    assert scores[1] == pytest.approx(scores[0], abs=0.02)


def test_clean_classes_converge():
    age = pd.Series(np.random.default_rng(0).normal(size=200))
    label = mx.Label("user", pd.qcut(age, 3, labels=["low", "mid", "high"]))
    assert mx.MRGP({"user": age.to_frame()}, labels={"y": label}).fit().converged
