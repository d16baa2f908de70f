"""Covariances over the entities of one type.

A `BasisCovariance` is Phi Phi', for a dense or sparse basis Phi. A `KernelCovariance` has
parameters to learn, and becomes a `BasisCovariance` once they have values.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.matrices import Matrix, dense, leading_directions, squared_norms
from mlxgp_pymc.mrgp.observations.entities import EntityTable
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.resources import require_memory


def typical_distance(inputs: Floats) -> float:
    """The root mean squared distance between two rows."""
    return float(np.sqrt(2 * inputs.var(axis=0).sum())) or 1.0


@record
@dataclass(frozen=True, eq=False)
class AttributeMap:
    """The map from attributes to rows of a basis: features @ matrix - shift.

    The features are one `encoding` of `EncodedAttributes`, or else the kernel of `through` at
    `values` between the entities and its landmarks, or else indicators of `ids`.
    """

    encoding: str
    matrix: Matrix
    shift: Floats
    through: "KernelCovariance | None" = None
    values: Values | None = None
    ids: pd.Index | None = None

    def __call__(self, new: EntityTable) -> tuple[Floats, Floats]:
        """Rows of the basis for `new` entities, and the prior variance that they leave out."""
        if self.ids is not None:
            return self.matrix[places_among(self.ids, new)] - self.shift, np.zeros(len(new))
        if self.through is None or self.values is None:
            rows = dense(getattr(new.attributes, self.encoding) @ self.matrix) - self.shift
            return rows, np.zeros(len(rows))
        covariance = self.through.extended(new)
        added = np.arange(len(self.through.inputs), len(covariance.inputs))
        rows = covariance.block(self.values, added, self.through.landmarks) @ self.matrix
        return rows, np.maximum(covariance.variance(self.values, added) - squared_norms(rows), 0)


@record
@dataclass(frozen=True, eq=False)
class BasisCovariance:
    """The covariance basis @ basis.T + diag(leftover).

    Attributes
    ----------
    name, origin
        What it describes, and the entity type, relation or label that it comes from.
    basis : (n, r)
    attribute_map
        Set if attributes alone give an entity its row.
    leftover : (n,)
        Variance that the basis does not reach. Only entities with no observations have any.
    """

    name: str
    origin: str
    basis: Matrix
    attribute_map: AttributeMap | None = None
    leftover: Floats | None = None
    is_individual: bool = False

    @property
    def size(self) -> int:
        return self.basis.shape[0]

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    @property
    def priors(self) -> dict[str, Prior]:
        return {}

    def block(self, values: Values, rows: Ints, columns: Ints) -> Floats:
        """The block of the covariance between two sets of distinct entities."""
        block = dense(self.basis[rows] @ self.basis[columns].T)
        if self.leftover is not None:
            block += self.leftover[rows, None] * (rows[:, None] == columns)
        return block

    def variance(self, values: Values, rows: Ints) -> Floats:
        """The diagonal of the covariance."""
        leftover = 0 if self.leftover is None else self.leftover[rows]
        return squared_norms(self.basis[rows]) + leftover

    def at(self, values: Values) -> "BasisCovariance":
        return self

    low_rank = at

    def extended(self, new: EntityTable) -> "BasisCovariance":
        """The same covariance with `new` entities, whose links are unknown, after the others."""
        count = len(new)
        rows: Matrix = sparse.csr_array((count, self.width))
        old = np.zeros(self.size) if self.leftover is None else self.leftover
        leftover: Floats = np.full(count, (squared_norms(self.basis) + old).mean())
        if self.attribute_map:
            rows, leftover = self.attribute_map(new)
        basis = (
            np.vstack([self.basis, dense(rows)])
            if isinstance(self.basis, np.ndarray)
            else sparse.vstack([self.basis, sparse.csr_array(rows)], format="csr")
        )
        return replace(self, basis=basis, leftover=np.append(old, leftover))

    def compressed(self, rank: int) -> "BasisCovariance":
        """The nearest covariance with a dense basis of at most `rank` columns."""
        if self.is_individual:
            return self
        if self.width <= min(rank, self.size):
            return replace(self, basis=dense(self.basis))
        directions = leading_directions(self.basis, rank)
        if mapped := self.attribute_map:
            matrix, shift = mapped.matrix @ directions, mapped.shift @ directions
            mapped = replace(mapped, matrix=matrix, shift=shift)
        return replace(self, basis=self.basis @ directions, attribute_map=mapped)

    def standardised(self) -> "BasisCovariance | None":
        """Scaled to a variance of 1 between entities, and centred if dense. None if constant.

        Entities with `leftover` variance play no part in that, and are put at the centre.
        """
        seen = np.ones(self.size, bool) if self.leftover is None else self.leftover == 0
        rows = self.basis if seen.all() else self.basis[seen]
        centre, total = np.asarray(rows.mean(axis=0)), squared_norms(rows).mean()
        if (spread := total - centre @ centre) <= 1e-9 * total:
            return None
        is_dense, scale = isinstance(self.basis, np.ndarray), spread**-0.5
        basis = (self.basis - centre) * (scale * seen)[:, None] if is_dense else self.basis * scale
        if mapped := self.attribute_map:
            shift = mapped.shift + centre if is_dense else mapped.shift
            mapped = replace(mapped, matrix=mapped.matrix * scale, shift=shift * scale)
        return replace(self, basis=basis, attribute_map=mapped)


def individual(entity: str, size: int) -> BasisCovariance:
    """Variation that each entity has on its own: the identity covariance."""
    identity = sparse.eye_array(size, format="csr")
    return BasisCovariance("individual", entity, identity, is_individual=True)


def similarity(matrix: pd.DataFrame, entities: EntityTable) -> BasisCovariance:
    """The nearest covariance to a square `matrix` (Higham 1988). It may cover new entities too."""
    require_memory(40.0 * matrix.size, f"The similarities of {entities.name!r}", "Use attributes.")
    variances, directions = np.linalg.eigh((matrix.to_numpy() + matrix.to_numpy().T) / 2)
    kept = np.flatnonzero(variances > 1e-10 * np.abs(variances).max())[::-1]
    root = directions[:, kept] * np.sqrt(variances[kept])
    by_id = AttributeMap("", root, np.zeros(len(kept)), ids=matrix.index)
    return BasisCovariance("similarity", entities.name, by_id(entities)[0], by_id)


def places_among(ids: pd.Index, entities: EntityTable) -> Ints:
    """The row of each of `entities` in a similarity matrix of `ids`."""
    places = ids.get_indexer(entities.ids)
    if (places < 0).any():
        absent = entities.ids[places < 0].tolist()[0]
        raise ValueError(f"The similarity matrix of {entities.name!r} has no row for {absent!r}.")
    return places


def linear(name: str, origin: str, basis: Matrix, encoding: str) -> BasisCovariance:
    """The linear kernel on `basis`, where a new entity's row is that `encoding` of it."""
    width = basis.shape[1]
    attribute_map = AttributeMap(encoding, sparse.eye_array(width, format="csr"), np.zeros(width))
    return BasisCovariance(name, origin, basis, attribute_map)


@record
@dataclass(frozen=True, eq=False)
class KernelCovariance:
    """A kernel on `inputs`, (n, d), whose parameters are hyperparameters named `prefix`_name.

    Attributes
    ----------
    encoding
        The property of `EncodedAttributes` that gives a new entity's inputs. None gives zeros.
    centre : (d,)
        Subtracted from inputs, because stationary kernels lose precision far from the origin.
    most_landmarks, low_rank_landmarks
        The basis is exact up to this many entities, and Nystrom's approximation beyond (Williams
        and Seeger 2001). The low-rank solver takes the second number.
    may_have_white_noise
        PyMC leaves it out between two sets of inputs, even for an entity that is in both.
    added
        How many of the entities are new.
    """

    name: str
    origin: str
    kernel: Kernel
    inputs: Floats
    encoding: str | None
    centre: Floats
    prefix: str = ""
    most_landmarks: int = 2000
    low_rank_landmarks: int = 200
    jitter: float = 1e-6
    may_have_white_noise: bool = False
    added: int = 0
    is_individual = False

    @property
    def size(self) -> int:
        return len(self.inputs)

    @property
    def width(self) -> int:
        return len(self.landmarks)

    @property
    def priors(self) -> dict[str, Prior]:
        return {f"{self.prefix}_{name}": prior for name, prior in self.kernel.priors.items()}

    @property
    def landmarks(self) -> Ints:
        order = np.random.default_rng(0).permutation(self.size - self.added)
        return np.sort(order[: self.most_landmarks])

    def own(self, values: Values) -> dict[str, Any]:
        """The kernel's parameters among `values`, under the kernel's names."""
        return {name: values[f"{self.prefix}_{name}"] for name in self.kernel.priors}

    def centred(self, rows: Ints) -> Floats:
        return self.inputs[rows] - self.centre

    def block(self, values: Values, rows: Ints, columns: Ints) -> Floats:
        """The block of the covariance between two sets of distinct entities."""
        second = None if np.array_equal(rows, columns) else self.centred(columns)
        block = self.kernel.matrix(self.own(values), self.centred(rows), second)
        if second is not None and self.may_have_white_noise:
            _, row, column = np.intersect1d(rows, columns, return_indices=True)
            block[row, column] = self.variance(values, rows)[row]
        return block

    def variance(self, values: Values, rows: Ints) -> Floats:
        """The diagonal of the covariance."""
        return self.kernel.diagonal(self.own(values), self.centred(rows))

    def gradient(self, values: Values, rows: Ints, cotangent: Floats) -> Mapping[str, Floats]:
        """The gradient of sum(cotangent * covariance among `rows`) by each hyperparameter."""
        own = self.kernel.gradient(self.own(values), self.centred(rows), cotangent)
        return {f"{self.prefix}_{name}": slope for name, slope in own.items()}

    def at(self, values: Values) -> BasisCovariance:
        """The basis K(entities, landmarks) L^-T, with L L' = K(landmarks, landmarks)."""
        landmarks = self.landmarks
        among = self.block(values, landmarks, landmarks)
        identity = np.eye(len(landmarks))
        root = linalg.cholesky(among + self.jitter * among.diagonal().mean() * identity, lower=True)
        matrix = linalg.solve_triangular(root, identity, lower=True).T
        if len(landmarks) < self.size:
            root = self.block(values, np.arange(self.size), landmarks) @ matrix
        kept = {name: values[name] for name in self.priors}
        attribute_map = AttributeMap("", matrix, np.zeros(len(landmarks)), self, kept)
        leftover = None
        if self.added:
            everyone = np.arange(self.size)
            leftover = np.maximum(self.variance(values, everyone) - squared_norms(root), 0)
            leftover[: -self.added] = 0
        return BasisCovariance(self.name, self.origin, root, attribute_map, leftover)

    def low_rank(self, values: Values) -> BasisCovariance:
        """The basis on few enough landmarks for the low-rank solver."""
        return replace(self, most_landmarks=self.low_rank_landmarks).at(values)

    def extended(self, new: EntityTable) -> "KernelCovariance":
        """The same covariance with `new` entities after the others, and the same landmarks."""
        blank = np.zeros((len(new), self.inputs.shape[1]))
        added = getattr(new.attributes, self.encoding) if self.encoding else blank
        return replace(self, inputs=np.vstack([self.inputs, added]), added=len(added))


type EntityCovariance = BasisCovariance | KernelCovariance
