"""Every name of PyMC and PyTensor that the package needs and their manuals do not list."""

import warnings
from functools import cache
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point as support_point_dispatch
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.abstract import _logprob as logprob_dispatch
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars

__all__ = [
    "MeasurableOp",
    "StepMethodState",
    "check_parameters",
    "get_random_generator",
    "get_value_vars_from_user_vars",
    "logprob_dispatch",
    "support_point_dispatch",
]


def default_transform(variable: pt.TensorVariable) -> Any:
    """The map to the real line that a model would give a distribution, or None."""
    return _default_transform(variable.owner.op, variable)


def untruncated(variable: pt.TensorVariable) -> pt.TensorVariable:
    """The distribution within a `pm.Truncated`."""
    return variable.owner.op.base_rv_op.make_node(*variable.owner.inputs[:-2]).default_output()


def from_parameters(family: type, parameters: list[Any], size: Any) -> pt.TensorVariable:
    """A distribution from its op's own parameters, which `family.dist` may rename."""
    return pm.Distribution.dist.__func__(family, parameters, size=size)


def factors(covariance: pm.gp.cov.Combination) -> list[Any]:
    """The terms of a sum of covariances, or the factors of a product."""
    return covariance._factor_list


def is_expression(variable: pt.TensorVariable) -> bool:
    """Whether a distribution is defined as a formula of others, as `pm.LogitNormal` is."""
    op = variable.owner.op
    return isinstance(op, pm.SymbolicRandomVariable) and op.inline_logprob


def as_expression(variable: pt.TensorVariable) -> pt.TensorVariable:
    """That formula."""
    return variable.owner.op.fgraph.bind(variable.owner.inputs)[variable.index]


def observations(variable: pt.TensorVariable) -> pt.TensorVariable | None:
    """The data of a model's observed variable."""
    return getattr(variable.tag, "observations", None)


def offer_step(step_class: type) -> None:
    """Let `pm.sample` choose this step method, by its `competence`."""
    if step_class not in STEP_METHODS:
        STEP_METHODS.insert(0, step_class)  # the first of the most competent is chosen


@cache
def run_in_python(op_class: type) -> None:
    """Have numba call the op's `perform`, as it does for any op, but without a warning."""
    from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

    @numba_funcify.register(op_class)
    def _(op: Any, node: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return generate_fallback_impl(op, node, **kwargs)
