"""The model as a PyMC graph. It is non-centred: a field is its basis times standard Normals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.sparse as ps
import pytensor.tensor as pt
from scipy import sparse

from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.sources import JITTER, AnySource, KernelSource
from mlxgp_pymc.mrgp.structure import Part, Term

if TYPE_CHECKING:
    from mlxgp_pymc.mrgp.model import MRGP


def build(model: "MRGP") -> pm.Model:
    """Add `model` to the PyMC model in context, or to a new one."""
    with pm.Model.get_context(error_if_none=False) or pm.Model() as pymc_model:
        pymc_model.add_coords(variables.coords(model))
        dims = variables.hyperparameter_dims(model)
        values = {name: prior.register(name, *dims[name]) for name, prior in model.priors.items()}
        builder = _Builder(pymc_model, values)
        for component in model.components:
            for part in component.parts:
                builder.observe(part)
    return pymc_model


class _Builder:
    """Draws each field once, however many terms share it."""

    def __init__(self, pymc_model: pm.Model, values: dict[str, pt.TensorVariable]) -> None:
        self.pymc_model, self.values = pymc_model, values
        self.fields: dict[str, pt.TensorVariable] = {}
        self.bases: dict[AnySource, Any] = {}

    def observe(self, part: Part) -> None:
        """Add the latent of `part` (equation 1, and the factors) and its likelihood."""
        target = part.target
        ends = list(zip(target.facts.roles, target.rows.T, strict=True))
        effects = {
            role: self._sum(part.terms, role, *variables.effect(part, role)) for role in part.roles
        }
        latent = self.values[target.variable("mean")] + sum(effects[role][at] for role, at in ends)
        if part.rank:
            factors = {
                role: self._sum(part.factor_terms, role, *variables.factors(part, role))
                for role in part.roles
            }
            left, right = (factors[role][at] for role, at in ends)
            weights = self.values.get(target.variable("factor_weights"), 1.0)
            latent += (weights * left * right).sum(axis=1)
        target.likelihood.observe(
            target.variable(),
            latent + target.offset if part.width > 1 else latent[:, None] + target.offset,
            target.noise_variance(self.values),
            observed=variables.observed(target),
            dims=target.variable("row"),
        )

    def _sum(
        self, terms: tuple[Term, ...], role: str, name: str, dims: tuple[str, ...]
    ) -> pt.TensorVariable:
        total = 0
        for term in (term for term in terms if term.role == role):
            if term.field not in self.fields:
                self.fields[term.field] = self._field(term, dims)
            field = self.fields[term.field]
            total += term.weight(self.values) * (
                field if field.ndim == len(dims) else field[:, None]
            )
        return pm.Deterministic(name, total, dims=dims)

    def _field(self, term: Term, dims: tuple[str, ...]) -> pt.TensorVariable:
        source = term.source
        if source.is_individual:
            return pm.Normal(term.field, dims=dims)
        if source not in self.bases:
            self.bases[source] = self._basis(source)
        basis, dim = self.bases[source], f"{term.field}_basis"
        width = len(source.landmarks) if isinstance(source, KernelSource) else basis.shape[1]
        self.pymc_model.add_coord(dim, np.arange(width))
        weights = pm.Normal(term.field, dims=(dim, *dims[1:]))
        if not sparse.issparse(basis):
            return pt.dot(basis, weights)
        columns = weights if weights.ndim == 2 else weights[:, None]
        field = ps.structured_dot(ps.as_sparse_variable(sparse.csr_matrix(basis)), columns)
        return field if weights.ndim == 2 else field[:, 0]

    def _basis(self, source: AnySource) -> Any:
        """The basis of `source.at`, which is symbolic if a kernel has parameters to learn."""
        if not isinstance(source, KernelSource) or all(
            prior.fixed for prior in source.priors.values()
        ):
            return source.at({name: prior.centre for name, prior in source.priors.items()}).basis
        covariance = source.kernel.covariance(source.own(self.values), source.inputs.shape[1])
        landmarks = source.centred(source.landmarks)
        among = covariance(landmarks)
        root = pt.linalg.cholesky(among + JITTER * pt.diag(among).mean() * np.eye(len(landmarks)))
        if len(landmarks) == source.size:
            return root
        cross = covariance(landmarks, source.centred(np.arange(source.size)))
        return pt.linalg.solve_triangular(root, cross, lower=True).T
