"""Look inside a PyMC distribution, or an expression of some: family, parents, support, density."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import pymc_private, tensors
from mlxgp_pymc.gp.tensors import Tensor, evaluate, is_random, random_inputs

type Bounds = tuple[float, float]

REAL_LINE = -np.inf, np.inf
MOST_REJECTIONS = 2000  # in a row
transforms = pm.distributions.transforms


@cache
def families() -> dict[type, str]:
    """The name in `pymc` of each kind of random variable."""
    classes = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
    return {
        family.rv_type: family.__name__
        for family in reversed(classes.values())
        if isinstance(getattr(family, "rv_type", None), type) and "rv_op" in vars(family)
    }


def family(source: Tensor) -> str | None:
    """The name of the distribution; None for an expression that is not one."""
    if not is_random(source):
        return None
    return families().get(type(source.owner.op), type(source.owner.op).__name__)


def arguments(source: Tensor) -> list[Tensor]:
    """The distribution's parameters, in the order of its PyTensor op."""
    return list(source.owner.op.dist_params(source.owner))


def shape(source: Tensor) -> tuple[int, ...]:
    static = source.type.shape
    return tuple(int(n) for n in evaluate(source.shape)) if None in static else static


def parents(variable: Tensor) -> list[Tensor]:
    """The random variables in a distribution's parameters. Its components are not among them."""
    inputs = variable.owner.inputs
    if family(variable) in ("Mixture", "Censored"):
        first = 1 if family(variable) == "Mixture" else 0
        components = [each for each in arguments(variable)[first:] if is_random(each)]
        found = random_inputs(*(each for each in inputs if each not in components))
        return list(dict.fromkeys(found + [p for each in components for p in parents(each)]))
    return random_inputs(*inputs)


def lineage(source: Tensor) -> list[Tensor]:
    """Every random variable that `source` is, or depends on."""
    found = random_inputs(source)
    for variable in found:
        found += [parent for parent in parents(variable) if parent not in found]
    return found


def support(source: Tensor) -> Bounds:
    """An interval that holds every value, and is the smallest where that can be told."""
    if not is_random(source):
        return _image(source)
    if family(source) == "Mixture":
        ends = [support(component) for component in arguments(source)[1:]]
        return float(np.min(ends)), float(np.max(ends))
    if family(source) == "Truncated":  # its transform forgets the base's own bounds
        (least, most), (lower, upper) = support(pymc_private.untruncated(source)), _range(source)
        return max(lower, least), min(upper, most)
    if pymc_private.default_transform(source) is None and pymc_private.is_expression(source):
        return support(pymc_private.as_expression(source))
    return _range(source)


def _range(source: Tensor) -> Bounds:
    """The values that PyMC's own transform for the distribution can reach."""
    transform = pymc_private.default_transform(source)
    if transform is transforms.circular:
        return -np.pi, np.pi
    if transform is None or source.owner.op.ndim_supp:
        return (0.0, 1.0) if transform is transforms.simplex else REAL_LINE
    ends = [
        transform.backward(pt.constant(end, dtype="float64"), *source.owner.inputs)
        for end in REAL_LINE
    ]
    if random_inputs(*ends):
        return REAL_LINE
    lower, upper = np.sort(np.broadcast_arrays(*map(evaluate, ends)), axis=0)
    if np.ptp(np.nan_to_num(lower)) or np.ptp(np.nan_to_num(upper)):
        raise ValueError("The entries of a vector prior must share their bounds.")
    return float(lower.min()), float(upper.max())


def _image(expression: Tensor) -> Bounds:
    """The range of a function of one variable that is monotonic on either side of zero."""
    variables = random_inputs(expression)
    if len(variables) != 1:
        return REAL_LINE
    lower, upper = support(variables[0])
    points = (np.full(shape(variables[0]), x) for x in (lower, np.clip(0, lower, upper), upper))
    with np.errstate(all="ignore"):
        ends = [evaluate(tensors.substitute(expression, {variables[0]: x})) for x in points]
    drawn = draw([expression], [REAL_LINE], 100, 0)[0]
    holds_all = np.min(ends) <= drawn.min() and drawn.max() <= np.max(ends)
    return (float(np.min(ends)), float(np.max(ends))) if holds_all else REAL_LINE


def has_own_density(source: Tensor) -> bool:
    """Whether `source` alone has a density on an interval, with no other variable to learn."""
    variable, *others = lineage(source)
    if others or variable.name or not variable.dtype.startswith("float"):
        return False
    if variable.owner.op.ndim_supp and pymc_private.default_transform(variable):
        return False
    if variable is source:
        return True
    drawn = draw([source], [REAL_LINE], 100, 0)[0]
    is_continuous = len(np.unique(drawn)) > 0.95 * drawn.size
    is_steady = not tensors.data_inputs(source)  # or else its bounds could move
    return is_continuous and is_steady and shape(source) == shape(variable) and has_logp(source)


def has_logp(source: Tensor) -> bool:
    try:
        pm.logp(source, source.type(), warn_rvs=False)
    except (NotImplementedError, RuntimeError, ValueError):
        return False
    return True


def above_zero(source: Tensor) -> Tensor:
    """The distribution truncated at zero, where PyMC can do that; otherwise `source` itself."""
    if not is_random(source) or source.name:
        return source
    try:
        truncated = pm.Truncated.dist(source, lower=0.0)
    except NotImplementedError:
        return source
    return truncated if has_logp(truncated) else source


def draw(sources: Sequence[Tensor], bounds: Sequence[Bounds], n: int, seed: Any) -> list[Floats]:
    """`n` joint draws of each source, (n, ...), among those that lie within all the `bounds`."""
    seed = seed if isinstance(seed, int) else int(seed.integers(2**30))
    kept, rejected = list[Any](), 0
    with tensors.exclusive():
        function = pm.pytensorf.compile(
            [], list(sources), random_seed=seed, mode=tensors.INTERPRETED
        )
        while len(kept) < n:
            values, rejected = [np.array(value, float) for value in function()], rejected + 1
            pairs = zip(values, bounds, strict=True)
            if all(((lower <= v) & (v <= upper)).all() for v, (lower, upper) in pairs):
                kept.append(values)
                rejected = 0
            elif rejected > MOST_REJECTIONS:
                raise ValueError("There is next to no mass on usable values.")
    return [np.array(each) for each in zip(*kept, strict=True)]


def interval(lower: float, upper: float) -> Any:
    """PyMC's transform from the real line onto the bounds; None if there are none."""
    ends = [end if np.isfinite(end) else None for end in (lower, upper)]
    return None if ends == [None, None] else transforms.Interval(*ends)


def compile_density(source: Tensor, lower: float, upper: float) -> Callable[[Floats], list[Floats]]:
    """The log density of unconstrained values, Jacobian included, and its gradient."""
    value = point = pt.dvector("unconstrained")
    jacobian = 0.0
    if transform := interval(lower, upper):
        # PyMC maps an upper bound alone by upper - exp(point); ours increases with the point.
        signed = point if np.isfinite(lower) else -point
        value, jacobian = transform.backward(signed), transform.log_jac_det(signed).sum()
    with tensors.exclusive():
        density = pm.logp(source, value.reshape(shape(source)).astype(source.dtype)).sum()
        outputs = [density + jacobian, pytensor.grad(density + jacobian, point)]
        return tensors.exclusive()(pm.pytensorf.compile([point], outputs, mode=tensors.INTERPRETED))


def register(source: Tensor, name: str, dims: str | None) -> Tensor:
    """Add a copy of `source` to the current model, after those parents that it lacks.

    A model's variable, or a parent, is one variable however many priors use it.
    """
    is_own = is_random(source) and not source.name and not source.owner.op.ndim_supp
    if is_own or (is_random(source) and has_own_density(source)):
        return _register_copy(source, name, dims)
    variables = {
        each: _register_once(each, name) if each.name else _register_copy(each, _spare(name), None)
        for each in random_inputs(source)
    }
    return pm.Deterministic(name, tensors.substitute(source, variables), dims=dims)


def _register_copy(variable: Tensor, name: str, dims: str | None) -> Tensor:
    given = {parent: _register_once(parent, name) for parent in parents(variable)}
    # Registering the user's own object would rename it, and break their other models.
    copy = change_dist_size(tensors.substitute(variable, given), (), expand=True)
    return pm.modelcontext(None).register_rv(copy, name, dims=dims and (dims,))


def _register_once(variable: Tensor, child: str) -> Tensor:
    model, key = pm.modelcontext(None), tensors.identity(variable)
    if known := [each for each in model.root.free_RVs if tensors.identity(each) == key]:
        return known[0]
    copy = _register_copy(variable, (variable.name or _spare(child)).replace("::", "_"), None)
    copy.tag.identity = key
    return copy


def _spare(child: str) -> str:
    """A name for a parent that has none."""
    model, name = pm.modelcontext(None), f"{child}_parent"
    return f"{name}_{len(model.free_RVs)}" if model.name_for(name) in model.named_vars else name


def has_own_bounds(source: Tensor, bounds: Bounds) -> bool:
    """Whether PyMC, left to itself, would sample `source` within just these bounds."""
    if family(source) in (None, "Mixture"):
        return False
    return _range(source) == bounds
