"""Covariances, priors and tensors give what PyMC gives: when fitted, built, sampled or loaded."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pandas as pd
import polars
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import mlxgp_pymc as mx
from mlxgp_pymc.gp.graphs import laplacian_kernel
from mlxgp_pymc.gp.tensors import INTERPRETED

pytestmark = pytest.mark.filterwarnings("ignore:Rows with the same")

cov = pm.gp.cov
STATIONARY = [cov.ExpQuad, cov.Matern52, cov.Matern32, cov.Matern12, cov.Exponential]
FIXED = {"mean": 0.2, "amplitude": 1.3, "noise": 0.4}


@pytest.fixture(autouse=True)
def _interpreted(request):
    """Compiling each kernel to machine code takes seconds, so only the slow tests do."""
    flags = {} if request.node.get_closest_marker("slow") else {"mode": INTERPRETED}
    with pytensor.config.change_flags(**flags):
        yield


def rows(seed=0, n=24, n_inputs=1):
    """Simulated, on a coarse grid so that inputs repeat."""
    rng = np.random.default_rng(seed)
    x = 5 + 0.6 * rng.integers(0, 12 // n_inputs**2, (n, n_inputs))
    data = pd.DataFrame(x, columns=["a", "b"][:n_inputs])
    return data.assign(y=np.sin(x).sum(axis=1) + rng.normal(0, 0.3, n))


def model_of(data, **experts):
    x = list(data.columns.drop("y"))
    return mx.MLxGP(data, x, "y", experts, rules="", likelihood="normal", levels=False)


def log_marginal(model, solver="auto"):
    (process,) = model.problem.with_solver(solver).processes
    return process.objective(np.ones(len(model.data))).log_likelihood(process.parameters.start)


def pymc_log_marginal(data, covariance, mean, amplitude, noise):
    with pm.Model() as model:
        gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(mean), cov_func=covariance * amplitude**2)
        x = data.drop(columns="y").to_numpy()
        gp.marginal_likelihood("y", x, data["y"].to_numpy(), sigma=noise, jitter=0.0)
    return model.compile_logp()({})


def built_log_density(built, values):
    """Of the measurements, when every site belongs to the first expert."""
    given = {name: value for name, value in values.items() if name in built.named_vars}
    given = {name: np.asarray(value, built[name].dtype) for name, value in given.items()}
    held = pm.do(built, given) if given else built
    point = held.initial_point()
    return held.compile_fn(held.observedlogp, inputs=held.value_vars, on_unused_input="ignore")(
        point
    )


def reloaded(result, tmp_path, **supplied):
    result.save(tmp_path / "result.nc")
    return mx.load(tmp_path / "result.nc", **supplied)


def random_prior(rng, shape=()):
    """On a positive value near 1."""
    centre = rng.uniform(0.7, 1.6, shape)
    makers = [
        lambda: centre,
        lambda: pt.constant(centre),
        lambda: pm.LogNormal.dist(np.log(centre), 0.4),
        lambda: pm.Normal.dist(centre, 0.7),
        lambda: pm.Gamma.dist(6, 6 / centre),
        lambda: pm.Uniform.dist(0.3, 3, shape=shape),
        lambda: pm.HalfNormal.dist(centre) + 0.5,
        lambda: pm.SkewNormal.dist(alpha=2, mu=centre, sigma=0.5),
        lambda: pm.NormalMixture.dist([0.4, 0.6], [0.8, 1.5], sigma=0.4, shape=shape),
        lambda: pm.LogNormal.dist(pm.Normal.dist(0, 0.3), 0.3, shape=shape),
    ]
    return makers[rng.integers(len(makers))]()


def random_term(rng, n_inputs):
    """A class, its options and its priors."""
    options = {"active_dims": [int(rng.integers(n_inputs))]} if rng.random() < 0.3 else {}
    family = rng.choice([*STATIONARY, cov.Matern52, cov.RatQuad, cov.Periodic, cov.Linear])
    if family is cov.Linear:
        return family, options, {"c": random_prior(rng)}
    shape = (n_inputs,) if not options and rng.random() < 0.5 else ()
    names = {cov.RatQuad: ["alpha"], cov.Periodic: ["period"]}.get(family, [])
    priors = {str(rng.choice(["ls", "ls_inv"])): random_prior(rng, shape)}
    return family, options, priors | {name: random_prior(rng) for name in names}


def random_kernel(rng, n_inputs):
    """A `Kernel`, and the function from its parameters to PyMC's covariance."""
    (first, options, priors), (second, more, others) = (random_term(rng, n_inputs) for _ in "12")
    form = rng.choice(["alone", "alone", "sum", "product", "scaled", "nugget"])
    if form == "alone":
        return mx.Kernel(first, **options, **priors), lambda **v: first(n_inputs, **options, **v)

    def recipe(**values):
        one = first(n_inputs, **options, **{name: values[name] for name in priors})
        if form in ("scaled", "nugget"):
            return (
                one * values["sigma"] if form == "scaled" else one + cov.WhiteNoise(values["sigma"])
            )
        two = second(n_inputs, **more, **{name: values[f"other_{name}"] for name in others})
        return one + two if form == "sum" else one * two

    if form in ("scaled", "nugget"):
        return mx.Kernel(recipe, **priors, sigma=random_prior(rng)), recipe
    positive = {f"other_{name}": mx.Expert(lengthscale=p).lengthscale for name, p in others.items()}
    return mx.Kernel(recipe, **priors, **positive), recipe


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 24))]
)
def test_random_kernels_and_priors_agree_with_pymc_and_survive_saving(seed, tmp_path):
    rng = np.random.default_rng(seed)
    n_inputs = 1 + seed % 2
    data, (kernel, recipe) = rows(seed, n_inputs=n_inputs), random_kernel(rng, n_inputs)
    model = model_of(data, A=mx.Expert(kernel, mean=random_prior(rng), noise=random_prior(rng)))
    (process,) = model.problem.processes
    values = process.hyperparameters(process.parameters.start)
    covariance = recipe(**{name: values[name] for name in kernel.priors})
    expected = pymc_log_marginal(data, covariance, *(values[name] for name in FIXED))
    for solver in ("auto", "dense", "neighbours"):
        assert log_marginal(model, solver) == pytest.approx(expected, rel=2e-5), solver
    named = {f"A_{name}": value for name, value in values.items()}
    assert built_log_density(model.build(), named) == pytest.approx(expected, rel=2e-5)

    fit = model.fit()
    again = reloaded(fit, tmp_path, kernels={"A": kernel} if kernel.name == "custom" else {})
    new = data.drop(columns="y") + 0.1
    np.testing.assert_allclose(again.predict(new)["sd"], fit.predict(new)["sd"], rtol=1e-10)
    np.testing.assert_allclose(again.model.fit().hyperparameters, fit.hyperparameters, rtol=1e-4)


class Tilted(cov.Matern52):
    def full(self, X, Xs=None):
        return super().full(X, Xs) + cov.Linear(1, 0).full(X, Xs)

    def diag(self, X):
        return 1 + cov.Linear(1, 0).diag(X)


class Wider(cov.Matern52):
    def full_from_distance(self, dist, squared=False):
        return super().full_from_distance(dist / 9, squared)


KERNELS = {
    **{c.__name__: (mx.Kernel(c, ls_inv=0.25), c(1, ls_inv=0.25)) for c in STATIONARY},
    "white noise": (cov.ExpQuad(1, 2) + cov.WhiteNoise(0.5),) * 2,
    "subclass that reads its inputs": (mx.Kernel(Tilted, ls=2), Tilted(1, 2)),
    "subclass of another shape": (mx.Kernel(Wider, ls=2), Wider(1, 2)),
    "circular": (mx.Kernel(cov.Circular, period=9, tau=4), cov.Circular(1, 9, 4)),
    "power": (cov.Matern32(1, 2) ** 2 + 0.5,) * 2,
    "warped": (cov.WarpedInput(1, cov.ExpQuad(1, 0.3), pt.log),) * 2,
}


@pytest.mark.parametrize(("kernel", "covariance"), KERNELS.values(), ids=KERNELS)
def test_no_fast_path_misreads_a_kernel(kernel, covariance, tmp_path):
    model = model_of(rows(), A=mx.Expert(kernel, **FIXED))
    expected = pymc_log_marginal(rows(), covariance, **FIXED)
    assert log_marginal(model) == pytest.approx(expected, rel=2e-5)
    supplied = {"A": kernel} if model.experts["A"].kernel.name == "custom" else {}
    assert log_marginal(reloaded(model.fit(), tmp_path, kernels=supplied).model) == log_marginal(
        model
    )


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda: mx.Kernel(cov.Matern52, ls=[1, 2]), "2 values for 1 input"),
        (lambda: mx.Kernel(cov.Matern52, ls=1, active_dims=[1]), "reads 2 inputs"),
        (lambda: cov.ExpQuad(2, 1), "reads 2 inputs"),
        (lambda: cov.ExpQuad(1, 1) * np.eye(24), "array cannot be its factor"),
        (lambda: cov.ExpQuad(1, 1) + mx.Kernel(cov.ExpQuad, ls=1), "sum as a function"),
        (lambda: mx.Kernel(cov.ExpQuad(1, 1), ls=2), "finished covariance"),
    ],
)
def test_an_unusable_kernel_is_refused_by_name(kernel, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model_of(rows(), A=mx.Expert(kernel()))


def test_white_noise_belongs_to_one_expert_only():
    data = rows(n=40)
    data["y"] += 4 * (data["a"] > 8)
    rough = mx.Expert(cov.ExpQuad(1, 2) + cov.WhiteNoise(0.2), mean=4.0)
    fit = mx.MLxGP(data, "a", "y", {"Low": mx.Expert(mean=0.0), "High": rough}).fit()
    assert ((fit.assignments.sel(expert="High") > 0.5) == (data["a"] > 8)).mean() > 0.85
    assert np.isfinite(fit.change_points().select_dtypes("number")).all().all()


@pytest.mark.parametrize(
    "kernel",
    [
        mx.Kernel(cov.ExpQuad, active_dims=[0, 2]),
        mx.Kernel(lambda ls: cov.ExpQuad(3, ls_inv=ls), ls=[1.0, 1e-4, 0.02]),
    ],
)
def test_neighbourhoods_follow_the_inputs_that_matter(kernel):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (1300, 3)) * [60, 1000, 100]
    data = pd.DataFrame(x, columns=list("abc"))
    data["y"] = np.sin(x[:, 0]) + x[:, 2] / 100 + rng.normal(0, 0.4, len(x))
    model = model_of(data, A=mx.Expert(kernel, **FIXED))
    assert log_marginal(model, "neighbours") == pytest.approx(
        log_marginal(model, "dense"), rel=0.01
    )


@pytest.mark.parametrize(
    "combine",
    [lambda g, k: g + k, lambda g, k: k + g, lambda g, k: k * g, lambda g, k: 0.5 * g + k],
)
def test_a_graph_kernel_combines_with_a_covariance(combine, tmp_path):
    data = rows(n=12).assign(a=np.arange(100, 112))
    graph = mx.GraphKernel(polars.DataFrame({"from": range(100, 108), "to": range(102, 110)}))
    kernel = combine(graph, cov.ExpQuad(1, 2.0))
    linked = laplacian_kernel(np.pad(np.eye(10, k=2), (0, 2)))
    smooth = np.exp(-(np.subtract.outer(np.arange(12), np.arange(12)) ** 2) / 8)
    total = FIXED["amplitude"] ** 2 * combine(linked, smooth) + FIXED["noise"] ** 2 * np.eye(12)
    expected = stats.multivariate_normal(np.full(12, FIXED["mean"]), total).logpdf(data["y"])
    model = model_of(data, A=mx.Expert(kernel, **FIXED))
    assert log_marginal(model) == pytest.approx(expected)
    assert built_log_density(model.build(), {}) == pytest.approx(expected)
    new, fit = pd.DataFrame({"a": [103, 120]}), model.fit()
    assert reloaded(fit, tmp_path, kernels={"A": kernel}).predict(new).equals(fit.predict(new))


def test_data_is_read_at_its_present_value(tmp_path):
    with pm.Model() as outer:
        noise, ls = pm.Data("s", 5.0), pm.Data("ls", 2.0)
        mean = pm.Normal.dist(pm.Data("level", 3.0), 1e-3)
        model = model_of(rows(), A=mx.Expert(cov.ExpQuad(1, ls), mean, 1.0, noise=noise))
        first = model.fit()
        pm.set_data({"s": 0.7, "ls": 0.5, "level": -1.0})
        second = model.fit()
        model.build()
    names = ["noise", "ls", "mean"]
    for fit in (first, reloaded(first, tmp_path, kernels={"A": model.experts["A"].kernel})):
        assert fit.hyperparameters.loc["A", names].tolist() == pytest.approx([5, 2, 3], abs=1e-3)
    assert second.hyperparameters.loc["A", names].tolist() == pytest.approx(
        [0.7, 0.5, -1], abs=1e-3
    )
    pm.set_data({"s": 0.9, "ls": 1.5}, model=outer)
    expected = pymc_log_marginal(rows(), cov.ExpQuad(1, 1.5), 0.0, 1.0, 0.9)
    assert built_log_density(outer, {"A_mean": 0.0}) == pytest.approx(expected)


def test_a_variable_within_a_covariance_is_learned_as_a_parameter_is():
    with pm.Model():
        ls, scale = pm.Gamma("ls", 3, 1), pm.HalfNormal("amplitude", 2)
    within = model_of(rows(), A=mx.Expert(scale**2 * cov.Matern52(1, ls))).fit()
    priors = {"lengthscale": pm.Gamma.dist(3, 1), "amplitude": pm.HalfNormal.dist(2)}
    plain = model_of(rows(), A=mx.Expert(**priors)).fit()
    assert within.hyperparameters.loc["A", ["ls", "kernel_amplitude"]].tolist() == pytest.approx(
        plain.hyperparameters.loc["A", list(priors)].tolist(), rel=0.03
    )


@pytest.mark.parametrize("is_named", [False, True])
def test_experts_share_a_parent(is_named, tmp_path):
    """Against the mode of the joint density, written out. The experts are white noise."""
    y = np.append(np.tile([-0.5, 0.5], 5), np.tile([48, 52.0], 5))
    with pm.Model():
        parent = pm.Normal("parent", 1, 1) if is_named else pm.Normal.dist(1, 1)
    experts = {
        name: mx.Expert(
            mean=mean, amplitude=1e-4, lengthscale=1, noise=pm.LogNormal.dist(parent, sd)
        )
        for name, mean, sd in [("A", 0, 0.1), ("B", 50, 0.3)]
    }
    fit = model_of(pd.DataFrame({"a": np.arange(20), "y": y}), **experts).fit()

    def loss(logs):
        prior = stats.norm.logpdf(logs, [logs[2], logs[2], 1], [0.1, 0.3, 1]).sum()
        return (
            -prior - stats.norm.logpdf(y, np.repeat([0, 50], 10), np.exp(logs[:2]).repeat(10)).sum()
        )

    expected = np.exp(optimize.minimize(loss, np.zeros(3)).x[:2])
    for result in (
        fit,
        reloaded(fit, tmp_path).model.fit(),
        pickle.loads(cloudpickle.dumps(fit.model)).fit(),
    ):
        assert result.hyperparameters["noise"].tolist() == pytest.approx(expected, rel=2e-3)
    assert len(fit.model.build().continuous_value_vars) == 3


def test_hyperparameters_that_are_one_variable_take_one_value():
    data = rows(n=40)
    data["y"] += 9 * (data["a"] > 8)
    with pm.Model():
        s = pm.HalfNormal("s", 1)
    fit = model_of(data, A=mx.Expert(mean=0, noise=s), B=mx.Expert(mean=9, noise=2 * s)).fit()
    assert fit.hyperparameters.loc["B", "noise"] == pytest.approx(
        2 * fit.hyperparameters.loc["A", "noise"]
    )


def test_a_discrete_parent_is_refused_by_fit_and_drawn_by_sample():
    noise = pm.LogNormal.dist(4 * pm.Bernoulli.dist(0.5) - 1, 0.01)
    model = model_of(rows(), A=mx.Expert(noise=noise))
    with pytest.raises(ValueError, match="A_noise, because its prior depends on a discrete"):
        model.fit()
    drawn = model.sample(20, tune=100, chains=1, random_seed=0, quiet=True).idata["posterior"]
    assert np.allclose(abs(np.log(drawn["A_noise"]) - 1), 2, atol=0.05)


def test_a_transformed_prior_keeps_to_its_support():
    fit = model_of(rows(), A=mx.Expert(noise=pm.HalfNormal.dist(1) + 1)).fit()
    assert 1 < fit.hyperparameters.loc["A", "noise"] < 1.2


def test_a_prior_that_holds_code_is_asked_for(tmp_path):
    def custom(scale):
        return pm.CustomDist.dist(
            logp=lambda x: -abs(x - 1) / scale, random=lambda rng, size: rng.laplace(1, scale, size)
        )

    fit = model_of(rows(), A=mx.Expert(noise=custom(1.0))).fit()
    with pytest.raises(ValueError, match=r"priors=\{'A_noise'"):
        reloaded(fit, tmp_path)
    with pytest.raises(ValueError, match="not the one that was saved"):
        reloaded(fit, tmp_path, priors={"A_noise": custom(1.1)})
    again = reloaded(fit, tmp_path, priors={"A_noise": custom(1.0)})
    np.testing.assert_allclose(again.model.fit().hyperparameters, fit.hyperparameters)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "density"),
    [
        (pm.HalfNormal.dist(1) + 1, stats.halfnorm(1).pdf),
        (pm.SkewNormal.dist(alpha=2, mu=0, sigma=1), stats.skewnorm(2).pdf),
        (pm.LogNormal.dist(pm.Normal.dist(0, 0.4), 0.3), stats.lognorm(0.5).pdf),
        (
            pm.Mixture.dist([0.5, 0.5], [pm.Beta.dist(2, 5), pm.Beta.dist(5, 2)]),
            lambda x: stats.beta.pdf(x, 2, 5) + stats.beta.pdf(x, 5, 2),
        ),
    ],
)
def test_a_loaded_prior_is_sampled_as_quadrature_has_it(noise, density, tmp_path):
    data = pd.DataFrame({"a": range(4), "y": [0.3, -0.9, 0.5, 0.1]})
    model = model_of(data, A=mx.Expert(mean=0, amplitude=1e-4, lengthscale=1, noise=noise))
    result = reloaded(model.fit(), tmp_path).model.sample(2000, chains=1, random_seed=0)
    grid = np.linspace(0.01, 8, 4000)
    weights = density(grid) * stats.norm.pdf(data[["y"]], 0, grid).prod(axis=0)
    drawn = result.idata["posterior"]["A_noise"]
    assert float(drawn.mean()) == pytest.approx(np.average(grid, weights=weights), rel=0.05)


def test_kernels_serve_many_threads_at_once():
    def fitted(seed):
        kernel = mx.Kernel(lambda ls: cov.ExpQuad(1, ls) + 0.5, ls=pm.Gamma.dist(3, 2))
        return model_of(rows(seed), A=mx.Expert(kernel), B=shared).fit().hyperparameters

    shared = mx.Expert(cov.RatQuad, noise=pm.HalfNormal.dist(1))
    with ThreadPoolExecutor(3) as pool:
        threaded = list(pool.map(fitted, range(3)))
    for seed, found in enumerate(threaded):
        pd.testing.assert_frame_equal(found, fitted(seed))


FLOAT32 = """
import numpy as np, pandas as pd, pymc as pm, pytensor, sys
pytensor.config.floatX = sys.argv[1]
import mlxgp_pymc as mx
x = np.arange(30.0)
data = pd.DataFrame({"x": x, "y": np.sin(x / 3) + 0.2 * np.cos(x * x)})
with pm.Model():
    ls = pm.Gamma("ls", 3, 1)
expert = mx.Expert(pm.gp.cov.RatQuad(1, 2, ls), noise=pm.HalfNormal.dist(1) + 0.1)
model = mx.MLxGP(data, "x", "y", {"A": expert})
built = model.build()
assert np.isfinite(built.compile_logp()(built.initial_point()))
print(*model.fit().hyperparameters.loc["A"])
"""


@pytest.mark.slow
def test_single_precision_gives_the_same_fit():
    single, double = (
        subprocess.run(
            [sys.executable, "-c", FLOAT32, dtype], capture_output=True, check=True
        ).stdout
        for dtype in ("float32", "float64")
    )
    assert np.array(single.split(), float) == pytest.approx(
        np.array(double.split(), float), rel=0.02
    )
