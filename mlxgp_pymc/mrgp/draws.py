"""A posterior given by draws of the PyMC graph."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import xarray as xr

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.matrices import dense
from mlxgp_pymc.mrgp.posterior import Posterior
from mlxgp_pymc.mrgp.sites import Normal
from mlxgp_pymc.mrgp.structure import Part, Term


class SampledPosterior(Posterior):
    """Reads the variables of `group`, whose names start with `prefix`, with chains end to end."""

    def __init__(self, priors: Mapping[str, Prior], group: xr.Dataset, prefix: str = "") -> None:
        self.priors, self.group, self.prefix = priors, group, prefix
        self.draws = group.sizes["chain"] * group.sizes["draw"]
        self._moments: dict[tuple[Part, str], Normal] = {}

    def thinned(self, draws: int) -> "SampledPosterior":
        step = -(-self.draws // draws)
        return SampledPosterior(
            self.priors, self.group.isel(draw=slice(None, None, step)), self.prefix
        )

    def _read(self, name: str) -> Floats:
        array = self.group[self.prefix + name].transpose("chain", "draw", ...).to_numpy()
        return array.reshape(self.draws, *array.shape[2:])

    @cached_property
    def values(self) -> dict[str, Floats]:  # type: ignore[override]
        return {
            name: np.broadcast_to(prior.centre, (self.draws, *prior.shape))
            if prior.fixed
            else self._read(name)
            for name, prior in self.priors.items()
        }

    def embedding(self, part: Part, role: str) -> Floats:
        return self._role(part, role).mean

    def latent(self, part: Part, rows: Ints) -> Normal:
        ends = [
            Normal(*(side[:, at] for side in self._role(part, role)))
            for role, at in zip(part.target.facts.roles, rows.T, strict=True)
        ]
        mean, variance = (
            np.sum([side[..., : part.width] for side in sides], axis=0)
            for sides in zip(*ends, strict=True)
        )
        mean = mean + self.values[part.target.variable("mean")].reshape(self.draws, 1, -1)
        if part.rank:
            (u, u_var), (v, v_var) = ([side[..., 1:] for side in end] for end in ends)
            signs = self.signs(part)[..., None]
            mean += (u * v) @ signs
            variance = variance + (u**2 * v_var + u_var * (v**2 + v_var)) @ signs**2
        return Normal(mean, variance)

    def _role(self, part: Part, role: str) -> Normal:
        """Effects and factors, (draws, n, k). Only a new entity's are uncertain within a draw."""
        if (part, role) not in self._moments:
            names = [variables.effect(part, role)[0]] + [variables.factors(part, role)[0]] * bool(
                part.rank
            )
            mean = np.concatenate([np.atleast_3d(self._read(name)) for name in names], axis=2)
            moments = Normal(mean, np.broadcast_to(0.0, mean.shape))
            if part.size(role) > mean.shape[1]:
                new = self._new_entities(part, role, mean.shape[1])
                moments = Normal(
                    *(np.concatenate(both, axis=1) for both in zip(moments, new, strict=True))
                )
            self._moments[part, role] = moments
        return self._moments[part, role]

    def _new_entities(self, part: Part, role: str, first: int) -> Normal:
        shape = self.draws, part.size(role) - first, part.width + part.rank
        mean, variance = np.zeros(shape), np.zeros(shape)
        for term, columns in part.columns(role):
            weight = term.weight(self.values).reshape(self.draws, 1, -1)
            field, leftover = self._new_field(term, first)
            mean[..., columns] += weight * field
            variance[..., columns] += weight**2 * leftover[..., None]
        return Normal(mean, variance)

    def _new_field(self, term: Term, first: int) -> tuple[Floats, Floats]:
        """The mean, (draws, new, columns), and variance, (draws, new), of a field."""
        means, variances, source = [], [], None
        for draw, weights in enumerate(np.atleast_3d(self._read(term.field))):
            if source is None or term.source.priors:
                source = term.source.at(
                    {name: self.values[name][draw] for name in term.source.priors}
                )
                rows = dense(source.basis[first:])
            means.append(rows @ weights)
            variances.append(source.leftover[first:])  # type: ignore[index]
        return np.array(means), np.array(variances)
