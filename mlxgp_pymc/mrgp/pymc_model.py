"""The model as a PyMC graph. It is non-centred: a field is its basis times standard Normals.

The time to compile a graph grows with its size. So the hyperparameters, the fields, the entities'
sums and the latents are each one long vector, and each step gathers from the one before.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.gp.tensors import Tensor, exclusive, gather
from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.block_products import BlockProduct, padded, summed
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.terms.covariances import EntityCovariance, KernelCovariance
from mlxgp_pymc.mrgp.terms.structure import EntityTerm, PairTerm, Predictor

type Dims = dict[str, tuple[str, ...]]

FIELDS, HYPERPARAMETERS, SUMS = "all fields", "all hyperparameters", "all sums"
ONE = 1  # The hyperparameters begin with a zero, for padding, and a one.
JOINS: dict[type, Any] = {
    np.ndarray: np.hstack,
    sparse.sparray: sparse.hstack,
    pt.TensorVariable: partial(pt.concatenate, axis=1),
}


class PyMCGraph:
    """Adds `problem` to the PyMC `model` in context, or to a new one.

    If `is_packed`, each long vector is one variable, and so are all targets with one likelihood.
    The graph then hardly grows with the model, and `unpack` gives the draws their names.

    Attributes
    ----------
    places
        Where the entries of each named variable lie in its vector.
    """

    def __init__(self, problem: RelationalProblem, is_packed: bool = False) -> None:
        self.problem, self.is_packed = problem, is_packed
        self.predictors = [p for component in problem.components for p in component.predictors]
        self.places: dict[str, Ints] = {}
        self._packed: dict[str, Dims] = {}
        self._bases: dict[EntityCovariance, Any] = {}
        with exclusive(), pm.Model.get_context(error_if_none=False) or pm.Model() as self.model:
            self.dims = {dim: self._dim(dim, at) for dim, at in variables.coords(problem).items()}
            self._add_hyperparameters()
            self._add_fields()
            self._observe(self._add_sums())

    def pack(self, values: Mapping[str, Floats]) -> dict[str, Floats]:
        """Values by name as those of the model's random variables."""
        found = dict(values)
        if self.is_packed:
            found[FIELDS] = np.concatenate([np.ravel(values[n]) for n in self._packed[FIELDS]])
            found[HYPERPARAMETERS] = self.plain.unconstrained(values)
        return {rv.name: found[rv.name] for rv in self.model.free_RVs if rv.name in found}

    def unpack(self, tree: xr.DataTree) -> xr.DataTree:
        """`tree`, with the draws of a packed model as those of the other."""
        for name, group in list(tree.children.items()):
            if self._packed.keys() & group.data_vars.keys():
                tree[name] = self._unpacked(group.to_dataset())
        return tree

    def _unpacked(self, group: xr.Dataset) -> xr.Dataset:
        packed = [name for name in self._packed if name in group]
        arrays: dict[str, tuple[tuple[Hashable, ...], np.ndarray]] = {}
        for vector in packed:
            drawn, dims = group[vector].to_numpy(), self._packed[vector]
            if vector == HYPERPARAMETERS:
                named = self.plain.values(drawn)
            else:
                named = {name: drawn[..., self.places[name]] for name in dims}
            arrays |= {n: ((*group[vector].dims[:-1], *dims[n]), named[n]) for n in dims}
        used = {dim for dims, _ in arrays.values() for dim in dims} & self.model.coords.keys()
        kept = group.drop_dims([f"{vector}_entry" for vector in packed])
        return kept.assign(arrays).assign_coords({d: list(self.model.coords[d]) for d in used})

    def _dim(self, name: str, labels: np.ndarray) -> str:
        """Submodels share their dimensions, so one with other labels gets the submodel's name."""
        if name in self.model.coords and not np.array_equal(self.model.coords[name], labels):
            name = self.model.name_for(name)
        self.model.add_coord(name, labels)
        return name

    def _shape(self, dims: Sequence[str]) -> tuple[int, ...]:
        return tuple(len(self.model.coords[dim]) for dim in dims)

    def _lay_out(self, shapes: Mapping[str, tuple[int, ...]], start: int = 0) -> int:
        """Give places, end to end, to variables of these `shapes`. Returns the next place."""
        for name, shape in shapes.items():
            self.places[name] = start + np.arange(np.prod(shape, dtype=int)).reshape(shape)
            start += self.places[name].size
        return start

    def _pack(self, vector: str, dims: Dims) -> str:
        """Note which variables a packed `vector` holds, and return its dimension."""
        self._packed[vector] = dims
        size = sum(self.places[name].size for name in dims)
        return self._dim(f"{vector}_entry", np.arange(size))

    def _add_hyperparameters(self) -> None:
        priors, dims = self.problem.priors, variables.hyperparameter_dims(self.problem)
        fixed = self.fixed = {n: p.centre for n, p in priors.items() if p.fixed and not p.live}
        plain = {n: p for n, p in priors.items() if not (p.fixed or p.live) and p.source is None}
        self.plain = Parameters(plain if self.is_packed else {})
        others = {
            name: prior.register(name, *(self.dims[dim] for dim in dims[name]))
            for name, prior in priors.items()
            if name not in fixed and name not in self.plain.priors
        }
        size = self._lay_out({n: priors[n].shape for n in (*fixed, *others, *self.plain.priors)}, 2)
        parts = [pt.constant(np.concatenate([[0.0, 1.0], *map(np.ravel, fixed.values())]))]
        parts += [variable.ravel() for variable in others.values()]
        if self.plain.size:
            dim = self._pack(HYPERPARAMETERS, {name: dims[name] for name in self.plain.priors})
            drawn = pm.Normal(HYPERPARAMETERS, self.plain.start, self.plain.scale, dims=dim)
            parts.append(
                pt.switch(self.plain.is_bounded, pt.exp(self.plain.is_bounded * drawn), drawn)
            )
        self.hyperparameters = self.loadings = pt.concatenate(parts)
        stretches = np.full(size, ONE)
        for term in (term for predictor in self.predictors for term in predictor.terms):
            if term.stretch:
                stretches[self.places[term.loading]] = self.places[term.stretch]
        if (stretches != ONE).any():
            self.loadings = self.hyperparameters * pt.sqrt(self.hyperparameters[stretches])

    def _values(self, names: Iterable[str]) -> Values:
        """Some hyperparameters by name: a number if it is fixed, and otherwise a tensor."""
        tensors = {name: self.hyperparameters[self.places[name]] for name in names}
        return {name: self.fixed.get(name, tensor) for name, tensor in tensors.items()}

    def _add_fields(self) -> None:
        """Each is drawn once, however many terms share it."""
        dims: Dims = {}
        for predictor in self.predictors:
            for term in predictor.all_terms:
                if term.field not in dims:
                    dims[term.field] = self._field_dims(predictor, term)
        self.n_fields = self._lay_out({name: self._shape(own) for name, own in dims.items()})
        if self.is_packed:
            self.fields = pm.Normal(FIELDS, dims=self._pack(FIELDS, dims))
        else:
            self.fields = pt.concatenate(
                [pm.Normal(n, dims=own).ravel() for n, own in dims.items()]
            )

    def _field_dims(self, predictor: Predictor, term: EntityTerm | PairTerm) -> tuple[str, ...]:
        if isinstance(term, PairTerm):
            return (self._dim(f"{term.field}_basis", np.arange(term.features.width)),)
        kind = variables.factors if term in predictor.factor_terms else variables.effect
        entities, *columns = (self.dims[dim] for dim in kind(predictor, term.role)[1])
        if term.covariance.is_individual:
            return entities, *columns
        return self._dim(f"{term.field}_basis", np.arange(term.covariance.width)), *columns

    def _add_sums(self) -> Tensor:
        """The summed effects, and factors, of the entities in each role of each target."""
        dims: Dims = {}
        terms = {}
        for predictor in self.predictors:
            kinds = {variables.effect: predictor.terms, variables.factors: predictor.factor_terms}
            for kind, candidates in list(kinds.items())[: 1 + bool(predictor.rank)]:
                for role in predictor.roles:
                    name, unprefixed = kind(predictor, role)
                    dims[name] = tuple(self.dims[dim] for dim in unprefixed)
                    terms[name] = [term for term in candidates if term.role == role]
        size = self._lay_out({name: self._shape(own) for name, own in dims.items()})
        products = []
        for name, own in terms.items():
            bases = {term: self._basis(term.covariance) for term in own}
            for form, join in JOINS.items():
                if alike := [term for term in own if isinstance(bases[term], form)]:
                    basis = join([bases[term] for term in alike])
                    products.append(self._product(basis, alike, self.places[name]))
        sums = summed(products, self._weights, size)
        if self.is_packed:
            return pm.Deterministic(SUMS, sums, dims=self._pack(SUMS, dims))
        named = [pm.Deterministic(n, gather(sums, self.places[n]), dims=dims[n]) for n in dims]
        return pt.concatenate([variable.ravel() for variable in named])

    def _product(
        self, basis: Any, terms: Sequence[EntityTerm | PairTerm], sums: Ints
    ) -> BlockProduct:
        """A weight's place is a code for those of its loading and its standard Normal."""
        sums, inputs = sums.reshape(len(sums), -1), []
        for term in terms:
            fields = self.places[term.field].reshape(len(self.places[term.field]), -1)
            codes = self.places[term.loading] * self.n_fields + fields
            inputs.append(np.broadcast_to(codes, (len(codes), sums.shape[1])))
        return BlockProduct(basis, np.concatenate(inputs), sums)

    def _weights(self, codes: Ints) -> Tensor:
        loadings, fields = np.divmod(codes, self.n_fields)
        return gather(self.loadings, loadings) * gather(self.fields, fields)

    def _basis(self, covariance: EntityCovariance) -> Any:
        if not isinstance(covariance, KernelCovariance):
            return covariance.basis
        if covariance not in self._bases:
            self._bases[covariance] = _nystrom_basis(covariance, self._values(covariance.priors))
        return self._bases[covariance]

    def _observe(self, sums: Tensor) -> None:
        """Add the observed variables: one for each target, or if packed for each likelihood."""
        groups = defaultdict(list)
        for predictor in self.predictors:
            likelihood, name = predictor.target.likelihood, predictor.target.variable()
            packed = f"all {likelihood.name} values of width {likelihood.width}"
            groups[packed if self.is_packed else name].append(predictor)
        for name, predictors in groups.items():
            targets = [predictor.target for predictor in predictors]
            self._lay_out({target.variable(): target.y.shape for target in targets})
            dims: Dims = {t.variable(): (self.dims[t.variable("row")],) for t in targets}
            noise = 0.0
            if targets[0].is_real:
                variances = [t.noise_variance(self._values([t.variable("noise")])) for t in targets]
                noise = gather(pt.stack(variances), _owners(predictors))
            targets[0].likelihood.observe(
                name,
                self._latents(predictors, sums),
                noise,
                observed=np.concatenate([variables.observed(target) for target in targets]),
                dims=self._pack(name, dims) if self.is_packed else dims[name],
            )

    def _latents(self, predictors: Sequence[Predictor], sums: Tensor) -> Tensor:
        """The latents of all observations of some targets of one width, (m, width)."""
        owners, width = _owners(predictors), predictors[0].width
        means = np.array([self.places[p.target.variable("mean")] for p in predictors])
        offsets = np.array([predictor.target.offset for predictor in predictors])
        latents = gather(self.hyperparameters, means.reshape(-1, width)[owners].ravel())
        latents += offsets[owners].repeat(width)
        rows, effects, products = np.arange(len(owners) * width).reshape(-1, width), [], []
        for at, predictor in enumerate(predictors):
            target, own = predictor.target, rows[owners == at]
            for role, entities in zip(target.observed.roles, target.rows.T, strict=True):
                places = self.places[variables.effect(predictor, role)[0]][entities]
                effects.append((own.ravel(), places.ravel()))
            if predictor.pair_terms:
                design = predictor.design(target.rows, target.covariates)[:, :-1]
                products.append(self._product(design, predictor.pair_terms, own))
        receivers, places = map(np.concatenate, zip(*effects, strict=True))
        latents = gather(latents, receivers).inc(gather(sums, places))
        if products:
            latents += summed(products, self._weights, rows.size)
        if factored := [at for at, predictor in enumerate(predictors) if predictor.rank]:
            found = self._factor_products([predictors[at] for at in factored], sums)
            latents = gather(latents, np.flatnonzero(np.isin(owners, factored))).inc(found)
        return latents.reshape(rows.shape)

    def _factor_products(self, predictors: Sequence[Predictor], sums: Tensor) -> Tensor:
        """The summed products of the two ends' factors, for each observation: (m,)."""
        ends = []
        for end in (0, 1):
            names = [variables.factors(p, p.target.observed.roles[end])[0] for p in predictors]
            places = padded([self.places[name] for name in names])
            starts = places.shape[1] * np.arange(len(predictors))
            rows = np.concatenate([p.target.rows[:, end] for p in predictors])
            ends.append((gather(sums, places), rows + starts[_owners(predictors)]))
        (left, first), (right, second) = ends
        signs = padded([self._signs(predictor)[None] for predictor in predictors])
        if (signs != ONE).any():
            left *= self.hyperparameters[signs]
        left, right = (side.reshape((-1, signs.shape[2])) for side in (left, right))
        return (gather(left, first) * gather(right, second)).sum(axis=1)

    def _signs(self, predictor: Predictor) -> Ints:
        """The place of what multiplies each product of factors."""
        name = predictor.target.variable("factor_weights")
        return self.places.get(name, np.full(predictor.rank, ONE))


def _owners(predictors: Sequence[Predictor]) -> Ints:
    """Which of `predictors` each of their observations belongs to."""
    return np.repeat(np.arange(len(predictors)), [len(p.target.y) for p in predictors])


def _nystrom_basis(covariance: KernelCovariance, values: Values) -> Any:
    """The basis of `covariance.at`, which is symbolic unless every parameter is a number."""
    if not any(isinstance(value, pt.TensorVariable) for value in values.values()):
        return covariance.at(values).basis
    kernel = covariance.kernel.covariance(covariance.own(values), covariance.inputs.shape[1])
    landmarks = covariance.centred(covariance.landmarks)
    among = kernel(landmarks)
    jitter = covariance.jitter * pt.diag(among).mean() * np.eye(len(landmarks))
    root = pt.linalg.cholesky(among + jitter)
    if len(landmarks) == covariance.size:
        return root
    cross = kernel(landmarks, covariance.centred(np.arange(covariance.size)))
    cross = cross[:, covariance.landmarks].set(among)
    return pt.linalg.solve_triangular(root, cross, lower=True).T
