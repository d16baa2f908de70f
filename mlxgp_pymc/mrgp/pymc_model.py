"""The model as a PyMC graph. It is non-centred: a field is its basis times standard Normals.

The time to compile a graph grows with its size. So all of a role's terms are one product, which
gathers its weights from two long vectors: of the fields, and of the loadings.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.gp.tensors import Tensor, exclusive
from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.matrices import Matrix
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.terms.covariances import EntityCovariance, KernelCovariance
from mlxgp_pymc.mrgp.terms.structure import EntityTerm, PairTerm, Predictor

FIELDS, HYPERPARAMETERS = "all fields", "all hyperparameters"
JOINS: dict[type, Any] = {
    np.ndarray: np.hstack,
    sparse.sparray: sparse.hstack,
    pt.TensorVariable: partial(pt.concatenate, axis=1),
}


class PyMCGraph:
    """Adds `problem` to the PyMC `model` in context, or to a new one.

    If `is_packed`, the fields are one random variable, and so are the hyperparameters with Normal
    or LogNormal priors. That compiles several times faster, and `unpack` gives them their names.
    """

    def __init__(self, problem: RelationalProblem, is_packed: bool = False) -> None:
        self.problem, self.is_packed = problem, is_packed
        self._bases: dict[EntityCovariance, Any] = {}
        with exclusive(), pm.Model.get_context(error_if_none=False) or pm.Model() as self.model:
            self.dims = {dim: self._dim(dim, at) for dim, at in variables.coords(problem).items()}
            self._add_hyperparameters()
            self._add_fields()
            for component in problem.components:
                for predictor in component.predictors:
                    self._observe(predictor)

    def pack(self, values: Mapping[str, Floats]) -> dict[str, Floats]:
        """Values by name as those of the model's random variables."""
        found = dict(values)
        if self.is_packed:
            found[FIELDS] = np.concatenate([np.ravel(values[name]) for name in self.field_dims])
            found[HYPERPARAMETERS] = self.plain.unconstrained(values)
        return {rv.name: found[rv.name] for rv in self.model.free_RVs if rv.name in found}

    def unpack(self, tree: xr.DataTree) -> xr.DataTree:
        """`tree`, with the draws of a packed model as those of the other."""
        for name in {"prior", "posterior", "warmup_posterior"} & tree.children.keys():
            if self.is_packed:
                tree[name] = self._unpacked(tree[name].to_dataset())
        return tree

    def _unpacked(self, drawn: xr.Dataset) -> xr.Dataset:
        weights, dims = drawn[FIELDS].to_numpy(), variables.hyperparameter_dims(self.problem)
        named = self.plain.values(drawn[HYPERPARAMETERS].to_numpy()) if self.plain.size else {}
        named |= {name: weights[..., at] for name, at in self.field_places.items()}
        dims |= self.field_dims
        labels = {dim: list(self.model.coords[dim]) for name in named for dim in dims[name]}
        kept = drawn.drop_dims([FIELDS + "_entry", HYPERPARAMETERS + "_entry"], errors="ignore")
        arrays = {name: (("chain", "draw", *dims[name]), value) for name, value in named.items()}
        return kept.assign(arrays).assign_coords(labels)

    def _dim(self, name: str, labels: np.ndarray) -> str:
        """Submodels share their dimensions, so one with other labels gets the submodel's name."""
        if name in self.model.coords and not np.array_equal(self.model.coords[name], labels):
            name = self.model.name_for(name)
        self.model.add_coord(name, labels)
        return name

    def _vector(self, name: str, mean: Floats, sd: Floats | float) -> Tensor:
        return pm.Normal(name, mean, sd, dims=self._dim(f"{name}_entry", np.arange(len(mean))))

    def _add_hyperparameters(self) -> None:
        priors, dims = self.problem.priors, variables.hyperparameter_dims(self.problem)
        plain = {n: p for n, p in priors.items() if not (p.fixed or p.live) and p.source is None}
        self.plain = Parameters(plain if self.is_packed else {})
        self.values = {
            name: prior.register(name, *(self.dims[dim] for dim in dims[name]))
            for name, prior in priors.items()
            if name not in self.plain.priors
        }
        parts = {}
        if self.plain.size:
            drawn = self._vector(HYPERPARAMETERS, self.plain.start, self.plain.scale)
            is_log = self.plain.is_bounded
            parts[HYPERPARAMETERS] = pt.switch(is_log, pt.exp(is_log * drawn), drawn)
            self.values |= self.plain.named(parts[HYPERPARAMETERS])
        packed = _places({name: prior.shape for name, prior in self.plain.priors.items()})
        for term in (term for p in self.problem.predictors.values() for term in p.all_terms):
            if term.loading not in packed or term.stretch:
                parts[term.loading] = term.weight(self.values)
        shapes = {name: prior.shape for name, prior in priors.items()}
        shapes[HYPERPARAMETERS] = (self.plain.size,)
        self.loading_places = packed | _places({name: shapes[name] for name in parts})
        self.loadings = pt.concatenate([part.ravel() for part in parts.values()])

    def _add_fields(self) -> None:
        """Each is drawn once, however many terms share it."""
        self.field_dims: dict[str, tuple[str, ...]] = {}
        for predictor in (p for c in self.problem.components for p in c.predictors):
            for term in predictor.all_terms:
                if term.field not in self.field_dims:
                    self.field_dims[term.field] = self._field_dims(predictor, term)
        self.field_places = _places(
            {
                name: tuple(len(self.model.coords[dim]) for dim in dims)
                for name, dims in self.field_dims.items()
            }
        )
        if self.is_packed:
            size = sum(places.size for places in self.field_places.values())
            self.fields = self._vector(FIELDS, np.zeros(size), 1.0)
        else:
            drawn = [pm.Normal(name, dims=dims) for name, dims in self.field_dims.items()]
            self.fields = pt.concatenate([field.ravel() for field in drawn])

    def _field_dims(self, predictor: Predictor, term: EntityTerm | PairTerm) -> tuple[str, ...]:
        if isinstance(term, PairTerm):
            return (self._dim(f"{term.field}_basis", np.arange(term.features.width)),)
        kind = variables.factors if term in predictor.factor_terms else variables.effect
        entities, *columns = (self.dims[dim] for dim in kind(predictor, term.role)[1])
        if term.covariance.is_individual:
            return entities, *columns
        return self._dim(f"{term.field}_basis", np.arange(term.covariance.width)), *columns

    def _observe(self, predictor: Predictor) -> None:
        """Add the latent of `predictor` and its likelihood."""
        target, roles = predictor.target, predictor.roles
        ends = list(zip(target.observed.roles, target.rows.T, strict=True))
        effects = {r: self._sum(predictor.terms, r, *variables.effect(predictor, r)) for r in roles}
        latent = self.values[target.variable("mean")] + sum(effects[role][at] for role, at in ends)
        if predictor.rank:
            factors = {
                role: self._sum(predictor.factor_terms, role, *variables.factors(predictor, role))
                for role in roles
            }
            left, right = (factors[role][at] for role, at in ends)
            weights = self.values.get(target.variable("factor_weights"), 1.0)
            latent += (weights * left * right).sum(axis=1)
        if predictor.pair_terms:
            design = predictor.design(target.rows, target.covariates)[:, :-1]
            latent += self._product(design, predictor.pair_terms, ())
        target.likelihood.observe(
            target.variable(),
            latent + target.offset if predictor.width > 1 else latent[:, None] + target.offset,
            target.noise_variance(self.values),
            observed=variables.observed(target),
            dims=self.dims[target.variable("row")],
        )

    def _product(
        self,
        basis: Matrix | Tensor,
        terms: Sequence[EntityTerm | PairTerm],
        columns: tuple[int, ...],
    ) -> Tensor:
        """`basis` times the stack of each term's standard Normals and loading: (n, *columns)."""
        fields, loadings = [], []
        for term in terms:
            at = self.field_places[term.field]
            at = at if at.ndim > len(columns) else at[:, None]
            fields.append(np.broadcast_to(at, (len(at), *columns)))
            loadings.append(np.broadcast_to(self.loading_places[term.loading], fields[-1].shape))
        weights = self.fields[np.concatenate(fields)] * self.loadings[np.concatenate(loadings)]
        if not sparse.issparse(basis):
            return pt.dot(basis, weights)
        cells = sparse.coo_array(basis)  # PyTensor's rewrites fail on sparse constants.
        products = (weights[cells.col].T * cells.data).T
        return pt.zeros((cells.shape[0], *columns), products.dtype)[cells.row].inc(products)

    def _sum(
        self, terms: tuple[EntityTerm, ...], role: str, name: str, dims: tuple[str, ...]
    ) -> Tensor:
        dims = tuple(self.dims[dim] for dim in dims)
        size, *columns = (len(self.model.coords[dim]) for dim in dims)
        total = pt.zeros((size, *columns))
        bases = {term: self._basis(term.covariance) for term in terms if term.role == role}
        for kind, join in JOINS.items():
            if own := [term for term, basis in bases.items() if isinstance(basis, kind)]:
                basis = join([bases[term] for term in own])
                total += self._product(basis, own, tuple(columns))
        return pm.Deterministic(name, total, dims=dims)

    def _basis(self, covariance: EntityCovariance) -> Matrix | Tensor:
        if not isinstance(covariance, KernelCovariance):
            return covariance.basis
        if covariance not in self._bases:
            self._bases[covariance] = _nystrom_basis(covariance, self.values)
        return self._bases[covariance]


def _places(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Ints]:
    """Where each entry of arrays of these `shapes` lies, once they are laid end to end."""
    places, start = {}, 0
    for name, shape in shapes.items():
        places[name] = start + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        start += places[name].size
    return places


def _nystrom_basis(covariance: KernelCovariance, values: Values) -> Any:
    """The basis of `covariance.at`, which is symbolic unless every parameter is a constant."""
    own = {name: values[name] for name in covariance.priors}
    if all(isinstance(value, pt.TensorConstant) for value in own.values()):
        return covariance.at({name: value.data for name, value in own.items()}).basis
    kernel = covariance.kernel.covariance(covariance.own(own), covariance.inputs.shape[1])
    landmarks = covariance.centred(covariance.landmarks)
    among = kernel(landmarks)
    jitter = covariance.jitter * pt.diag(among).mean() * np.eye(len(landmarks))
    root = pt.linalg.cholesky(among + jitter)
    if len(landmarks) == covariance.size:
        return root
    cross = kernel(landmarks, covariance.centred(np.arange(covariance.size)))
    cross = cross[:, covariance.landmarks].set(among)
    return pt.linalg.solve_triangular(root, cross, lower=True).T
