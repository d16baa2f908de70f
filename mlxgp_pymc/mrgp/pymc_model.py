"""The model as a PyMC graph. It is non-centred: a field is its basis times standard Normals."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from mlxgp_pymc.gp.tensors import exclusive
from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.matrices import Matrix
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.terms.covariances import EntityCovariance, KernelCovariance
from mlxgp_pymc.mrgp.terms.structure import EntityTerm, PairTerm, Predictor


def build(problem: RelationalProblem) -> pm.Model:
    """Add `problem` to the PyMC model in context, or to a new one."""
    with exclusive(), pm.Model.get_context(error_if_none=False) or pm.Model() as model:
        builder = _GraphBuilder(model, problem)
        for component in problem.components:
            for predictor in component.predictors:
                builder.observe(predictor)
    return model


class _GraphBuilder:
    """Draws each field once, however many terms share it."""

    def __init__(self, model: pm.Model, problem: RelationalProblem) -> None:
        self.model = model
        self.dims = {dim: self._dim(dim, at) for dim, at in variables.coords(problem).items()}
        dims = variables.hyperparameter_dims(problem)
        self.values = {
            name: prior.register(name, *(self.dims[dim] for dim in dims[name]))
            for name, prior in problem.priors.items()
        }
        self.fields: dict[str, pt.TensorVariable] = {}
        self.bases: dict[EntityCovariance, Any] = {}

    def _dim(self, name: str, labels: np.ndarray) -> str:
        """Submodels share their dimensions, so one with other labels gets the submodel's name."""
        if name in self.model.coords and not np.array_equal(self.model.coords[name], labels):
            name = self.model.name_for(name)
        self.model.add_coord(name, labels)
        return name

    def observe(self, predictor: Predictor) -> None:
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
            weights = pt.concatenate([*map(self._pair_weights, predictor.pair_terms), [0.0]])
            latent += _times(predictor.design(target.rows, target.covariates), weights)
        target.likelihood.observe(
            target.variable(),
            latent + target.offset if predictor.width > 1 else latent[:, None] + target.offset,
            target.noise_variance(self.values),
            observed=variables.observed(target),
            dims=self.dims[target.variable("row")],
        )

    def _pair_weights(self, term: PairTerm) -> pt.TensorVariable:
        dim = self._dim(f"{term.field}_basis", np.arange(term.features.width))
        return self.values[term.loading] * pm.Normal(term.field, dims=dim)

    def _sum(
        self, terms: tuple[EntityTerm, ...], role: str, name: str, dims: tuple[str, ...]
    ) -> pt.TensorVariable:
        dims = tuple(self.dims[dim] for dim in dims)
        total = pt.zeros([len(self.model.coords[dim]) for dim in dims])
        for term in (term for term in terms if term.role == role):
            if term.field not in self.fields:
                self.fields[term.field] = self._field(term, dims)
            field = self.fields[term.field]
            field = field if field.ndim == len(dims) else field[:, None]
            total += term.weight(self.values) * field
        return pm.Deterministic(name, total, dims=dims)

    def _field(self, term: EntityTerm, dims: tuple[str, ...]) -> pt.TensorVariable:
        covariance = term.covariance
        if covariance.is_individual:
            return pm.Normal(term.field, dims=dims)
        if isinstance(covariance, KernelCovariance):
            if covariance not in self.bases:
                self.bases[covariance] = self._nystrom_basis(covariance)
            basis, width = self.bases[covariance], len(covariance.landmarks)
        else:
            basis, width = covariance.basis, covariance.basis.shape[1]
        dim = self._dim(f"{term.field}_basis", np.arange(width))
        return _times(basis, pm.Normal(term.field, dims=(dim, *dims[1:])))

    def _nystrom_basis(self, covariance: KernelCovariance) -> Any:
        """The basis of `covariance.at`, which is symbolic unless every parameter is a constant."""
        own = {name: self.values[name] for name in covariance.priors}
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


def _times(matrix: Matrix, weights: pt.TensorVariable) -> pt.TensorVariable:
    """matrix @ weights. PyTensor's rewrites fail on sparse constants, so it gets their cells."""
    if not sparse.issparse(matrix):
        return pt.dot(matrix, weights)
    cells = sparse.coo_array(matrix)
    products = (weights[cells.col].T * cells.data).T
    return pt.zeros((matrix.shape[0], *weights.shape[1:]), products.dtype)[cells.row].inc(products)
