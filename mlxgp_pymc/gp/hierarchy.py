"""Priors that depend on other random variables, which PyMC's own model of them ties together."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.optimize import minimize

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import distributions, tensors
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior, unconstrain

type Differentiable = Callable[[Floats], tuple[float, Floats]]

CLOSENESS = 0.05  # prior standard deviations, within which the variables first match the start
LARGEST_LOSS = 1e10  # a loss from which the line search can still step back


class JointDensity(NamedTuple):
    """Functions of u, the unconstrained vector of all the random variables behind some priors.

    Attributes
    ----------
    start : (size of u,)
    image
        From u to z(u), the priors' own unconstrained values, end to end.
    density
        From u and c to log p(u), and the gradient of log p(u) + c z(u).
    """

    start: Floats
    image: Callable[[Floats], Floats]
    density: Callable[[Floats, Floats], list[Floats]]


def draw(priors: Mapping[str, Prior], n: int, rng: np.random.Generator) -> dict[str, Floats]:
    """`n` joint draws of the priors' values, (n, ...)."""
    drawn = {name: p.draw(n, rng) for name, p in priors.items() if not p.is_hierarchical}
    if tied := {name: prior for name, prior in priors.items() if name not in drawn}:
        bounds = [(prior.lower, prior.upper) for prior in tied.values()]
        values = distributions.draw(_model(tuple(tied.values()))[1], bounds, n, rng)
        drawn |= zip(tied, values, strict=True)
    return {name: drawn[name] for name in priors}


def require_mode(priors: Mapping[str, Prior]) -> None:
    """Refuse priors under which no optimiser can find a posterior mode."""
    for name, prior in priors.items():
        if prior.has_discrete_parent:
            raise ValueError(
                f"fit cannot learn {name}, because its prior depends on a discrete variable. "
                "Use sample(), or sum that variable out with pm.Mixture."
            )


def maximise(sets: Sequence[Parameters], log_likelihood: Differentiable, start: Floats) -> Floats:
    """The joint posterior mode, over the hyperparameters and the variables that they depend on.

    `start`, the result and the argument of `log_likelihood` are the sets' unconstrained vectors,
    end to end. A prior with a discrete parent keeps its Normal summary, which can start a sampler.
    """
    learned = [each.priors[name] for each in sets for name in each.slices]
    follows = [prior.is_hierarchical and not prior.has_discrete_parent for prior in learned]
    if not any(follows):
        return start
    joint = _joint_density(tuple(compress(learned, follows)))
    tied = np.repeat(follows, [prior.size for prior in learned])
    scale = np.concatenate([each.scale for each in sets])
    others = Parameters({str(i): prior for i, prior in enumerate(learned) if not follows[i]})

    def hyperparameters(point: Floats) -> Floats:
        z = np.empty(len(start))
        z[~tied], z[tied] = point[: others.size], joint.image(point[others.size :])
        return z

    def loss(point: Floats, likelihood: Differentiable) -> tuple[float, Floats]:
        z, (own, u) = hyperparameters(point), np.split(point, [others.size])
        if not (abs(z - start) < 8 * np.maximum(scale, 1)).all():  # out of bounds, or overflowing
            return LARGEST_LOSS, np.zeros(len(point))
        value, slope = likelihood(z)
        log_prior, by_own = others.log_prior(own)
        log_joint, by_u = joint.density(u, slope[tied])
        if not np.isfinite(total := value + log_prior + log_joint):
            return LARGEST_LOSS, np.zeros(len(point))
        return -float(total), -np.concatenate([slope[~tied] + by_own, by_u])

    def near_start(z: Floats) -> tuple[float, Floats]:
        standard = (z - start) / (CLOSENESS * scale)
        return -0.5 * float(standard @ standard), -standard / (CLOSENESS * scale)

    point = np.concatenate([start[~tied], joint.start])
    slope = loss(point, near_start)[1]
    nudged = [loss(point + step, near_start)[1] for step in 1e-4 * np.eye(len(point))]
    units = np.maximum(abs(np.diagonal(nudged) - slope) / 1e-4, 1e-12) ** -0.5
    for likelihood in (near_start, log_likelihood):

        def scaled(x: Floats, likelihood: Differentiable = likelihood) -> tuple[float, Floats]:
            value, gradient = loss(x * units, likelihood)
            return value, gradient * units

        best = minimize(scaled, point / units, jac=True, method="L-BFGS-B", options={"gtol": 1e-3})
        point = best.x * units
    return hyperparameters(point) if best.fun < LARGEST_LOSS else start


def _model(priors: tuple[Prior, ...]) -> tuple[pm.Model, list[tensors.Tensor]]:
    with tensors.exclusive(), pm.Model(model=None) as model:
        return model, [
            distributions.register(prior.source, f"hyperparameter {i}", None)
            for i, prior in enumerate(priors)
        ]


@lru_cache(maxsize=16)
def _joint_density(priors: tuple[Prior, ...]) -> JointDensity:
    model, values = _model(priors)
    with tensors.exclusive(), pytensor.config.change_flags(mode=tensors.INTERPRETED):
        start = model.initial_point(random_seed=0)
        pairs = zip(model.replace_rvs_by_values(values), priors, strict=True)
        z = pt.concatenate([unconstrain(v, p.lower, p.upper).ravel() for v, p in pairs])
        (density, z), u = pm.pytensorf.join_nonshared_inputs(
            start, [model.logp(), z], model.value_vars
        )
        cotangent = pt.dvector()
        outputs = [density, pytensor.grad(density + cotangent @ z, u)]
        options = {"allow_input_downcast": True, "on_unused_input": "ignore"}
        return JointDensity(
            np.concatenate([np.ravel(start[value.name]) for value in model.value_vars]),
            tensors.exclusive()(pm.pytensorf.compile([u], z, **options)),
            tensors.exclusive()(pm.pytensorf.compile([u, cotangent], outputs, **options)),
        )
