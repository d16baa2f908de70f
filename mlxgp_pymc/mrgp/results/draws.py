"""A posterior given by draws of the PyMC graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.ep.sites import Normals
from mlxgp_pymc.mrgp.matrices import dense
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.terms.structure import EntityTerm, Predictor


@dataclass(eq=False)
class SampledPosterior(LatentPosterior):
    """Reads the variables of `group`, whose names start with `prefix`, with chains end to end.

    `constants` holds those hyperparameters, among `names`, that were not drawn.
    """

    names: list[str]
    constants: dict[str, Floats]
    group: xr.Dataset
    prefix: str

    def __post_init__(self) -> None:
        self.draws = self.group.sizes["chain"] * self.group.sizes["draw"]
        self._moments: dict[tuple[Predictor, str], Normals] = {}

    @classmethod
    def read(cls, problem: RelationalProblem, tree: xr.DataTree, prefix: str) -> "SampledPosterior":
        """Check that `tree` holds draws of `problem`. `pm.do` leaves values in `constant_data`."""
        group, priors = tree["posterior"].to_dataset(), problem.priors
        constants = {name: prior.centre for name, prior in priors.items() if prior.fixed}
        given: Any = tree["constant_data"] if "constant_data" in tree.children else {}
        for name in priors:
            if prefix + name in given:
                constants[name] = np.asarray(given[prefix + name], float)
        for predictor in problem.predictors.values():
            for role in predictor.roles:
                name = prefix + variables.effect(predictor, role)[0]
                if name not in group or group.variables[name].shape[2] != predictor.size(role):
                    raise ValueError(f"These draws are not of this model: they lack its {name!r}.")
        for name in variables.needed(problem):
            if prefix + name not in group and name not in constants:
                raise ValueError(
                    f"These draws lack {prefix + name!r}, which predictions need. Leave it in "
                    "var_names. To fix a hyperparameter, use MRGP(priors=), or pm.do with a number."
                )
        drawn = {name for name in priors if prefix + name in group}
        return cls(list(priors), {n: constants[n] for n in constants.keys() - drawn}, group, prefix)

    def thinned(self, draws: int) -> "SampledPosterior":
        step = -(-self.draws // draws)
        return replace(self, group=self.group.isel(draw=slice(None, None, step)))

    def _read(self, name: str) -> Floats:
        # A `DataArray` would take time for each other variable of the group.
        array = self.group.variables[self.prefix + name].transpose("chain", "draw", ...).to_numpy()
        return array.astype(float, copy=False).reshape(self.draws, *array.shape[2:])

    @cached_property
    def values(self) -> dict[str, Floats]:  # type: ignore[override]
        fixed = {n: np.broadcast_to(c, (self.draws, *c.shape)) for n, c in self.constants.items()}
        return {name: fixed[name] if name in fixed else self._read(name) for name in self.names}

    def embedding(self, predictor: Predictor, role: str) -> Floats:
        return self._role(predictor, role).mean

    def latent(
        self, predictor: Predictor, rows: Ints, covariates: pd.DataFrame | None = None
    ) -> Normals:
        ends = [
            Normals(*(side[:, at] for side in self._role(predictor, role)))
            for role, at in zip(predictor.target.observed.roles, rows.T, strict=True)
        ]
        mean = sum(end.mean[..., : predictor.width] for end in ends)
        variance = np.sum([end.variance[..., : predictor.width] for end in ends], axis=0)
        mean = mean + self.values[predictor.target.variable("mean")].reshape(self.draws, 1, -1)
        if predictor.rank:
            (u, u_var), (v, v_var) = ([side[..., 1:] for side in end] for end in ends)
            signs = self.signs(predictor)[..., None]
            mean += (u * v) @ signs
            variance = variance + (u**2 * v_var + u_var * (v**2 + v_var)) @ signs**2
        if predictor.pair_terms:
            terms, design = predictor.pair_terms, predictor.design(rows, covariates)[:, :-1]
            weights = [self._read(t.field) * t.weight(self.values)[:, None] for t in terms]
            mean += (design @ np.hstack(weights).T).T[..., None]
        return Normals(mean, variance)

    def _role(self, predictor: Predictor, role: str) -> Normals:
        """Effects and factors, (draws, n, k). Only `leftover` variance remains within a draw."""
        if (predictor, role) not in self._moments:
            kinds = [variables.effect, variables.factors][: 1 + bool(predictor.rank)]
            names = [kind(predictor, role)[0] for kind in kinds]
            mean = np.concatenate([np.atleast_3d(self._read(name)) for name in names], axis=2)
            self._moments[predictor, role] = self._with_unobserved(predictor, role, mean)
        return self._moments[predictor, role]

    def _with_unobserved(self, predictor: Predictor, role: str, drawn: Floats) -> Normals:
        """`drawn` and then the new entities, with the variance that no field reaches."""
        known = drawn.shape[1]
        mean = np.pad(drawn, ((0, 0), (0, predictor.size(role) - known), (0, 0)))
        variance = np.zeros(mean.shape)
        for term, columns in predictor.columns(role):
            weight = term.weight(self.values).reshape(self.draws, 1, -1)
            leftover = getattr(term.covariance, "leftover", None)
            if leftover is not None and (at := np.flatnonzero(leftover[:known])).size:
                variance[:, at, columns] += weight**2 * leftover[at, None]
            if mean.shape[1] > known:
                field, leftover = self._new_field(term, known)
                mean[:, known:, columns] += weight * field
                variance[:, known:, columns] += weight**2 * leftover[..., None]
        return Normals(mean, variance)

    def _new_field(self, term: EntityTerm, first: int) -> tuple[Floats, Floats]:
        """The mean, (draws, new, columns), and variance, (draws, new), of a field."""
        means, variances, covariance = [], [], None
        for draw, weights in enumerate(np.atleast_3d(self._read(term.field))):
            if covariance is None or term.covariance.priors:
                own = {name: self.values[name][draw] for name in term.covariance.priors}
                covariance = term.covariance.at(own)
                rows = dense(covariance.basis[first:])
            means.append(rows @ weights)
            variances.append(covariance.leftover[first:])  # type: ignore[index]
        return np.array(means), np.array(variances)
