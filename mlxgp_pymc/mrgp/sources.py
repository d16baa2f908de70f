"""Sources of variation: covariances over the entities of one type.

A `Source` is a basis Phi, dense or sparse, with covariance Phi Phi'. A `KernelSource` has
parameters to learn, and becomes a `Source` once they have values.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from scipy import linalg, sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.attributes import Features
from mlxgp_pymc.mrgp.matrices import Matrix, dense, leading_directions, squared_norms
from mlxgp_pymc.mrgp.targets import Values

JITTER = 1e-6
LOW_RANK_LANDMARKS = 200


class GaussianKernel(Kernel):
    """The paper's attribute kernel, PyMC's ExpQuad, in closed form so that nothing is compiled."""

    def __init__(self, lengthscale: Prior | float) -> None:
        super().__init__(pm.gp.cov.ExpQuad, ls=lengthscale)

    def matrix(self, values: Values, X: Floats, X2: Floats | None = None) -> Floats:
        return np.exp(squared_distances(X, X if X2 is None else X2) / (-2 * values["ls"] ** 2))

    def diagonal(self, values: Values, X: Floats) -> Floats:
        return np.ones(len(X))

    def gradient(self, values: Values, X: Floats, cotangent: Floats) -> dict[str, Floats]:
        scaled = squared_distances(X, X) / values["ls"] ** 2
        return {"ls": np.vdot(cotangent, np.exp(-scaled / 2) * scaled) / values["ls"]}


def squared_distances(X: Floats, X2: Floats) -> Floats:
    """Between each row of X and each of X2."""
    return np.maximum(squared_norms(X)[:, None] + squared_norms(X2) - 2 * X @ X2.T, 0)


def typical_distance(inputs: Floats) -> float:
    """The root mean squared distance between two rows."""
    return float(np.sqrt(2 * inputs.var(axis=0).sum())) or 1.0


@dataclass(frozen=True, eq=False)
class Lift:
    """The map from attributes to rows of a basis: features @ matrix - shift.

    The features are one `block` of `Features`, or else the kernel of `through` at `values`
    between the entities and its landmarks.
    """

    block: str
    matrix: Matrix
    shift: Floats
    through: "KernelSource | None" = None
    values: Values | None = None

    def __call__(self, new: Features) -> tuple[Floats, Floats]:
        """Rows of the basis for `new` entities, and the prior variance that they leave out."""
        if self.through is None or self.values is None:
            rows = dense(getattr(new, self.block) @ self.matrix) - self.shift
            return rows, np.zeros(len(rows))
        source = self.through.extended(new)
        added = np.arange(len(self.through.inputs), len(source.inputs))
        rows = source.covariance(self.values, added, self.through.landmarks) @ self.matrix
        return rows, np.maximum(source.variance(self.values, added) - squared_norms(rows), 0)


@dataclass(frozen=True, eq=False)
class Source:
    """The covariance basis @ basis.T + diag(leftover).

    Attributes
    ----------
    name, origin
        What it describes, and the entity type, relation or label that it comes from.
    basis : (n, r)
    lift
        Set if attributes alone give an entity its row.
    leftover : (n,)
        Variance that the basis does not reach. Only new entities have any.
    """

    name: str
    origin: str
    basis: Matrix
    lift: Lift | None = None
    leftover: Floats | None = None
    is_individual: bool = False

    @property
    def size(self) -> int:
        return self.basis.shape[0]

    @property
    def priors(self) -> dict[str, Prior]:
        return {}

    def covariance(self, values: Values, rows: Ints, columns: Ints) -> Floats:
        """The block of the covariance between two sets of entities."""
        block = dense(self.basis[rows] @ self.basis[columns].T)
        if self.leftover is not None:
            block += self.leftover[rows, None] * (rows[:, None] == columns)
        return block

    def variance(self, values: Values, rows: Ints) -> Floats:
        """The diagonal of the covariance."""
        leftover = 0 if self.leftover is None else self.leftover[rows]
        return squared_norms(self.basis[rows]) + leftover

    def at(self, values: Values) -> "Source":
        return self

    low_rank = at

    def extended(self, new: Features) -> "Source":
        """The same source with `new` entities, whose links are unknown, after the others."""
        count = new.coded.shape[0]
        rows: Matrix = sparse.csr_array((count, self.basis.shape[1]))
        leftover = np.full(count, squared_norms(self.basis).mean())
        if self.lift:
            rows, leftover = self.lift(new)
        basis = (
            np.vstack([self.basis, dense(rows)])
            if isinstance(self.basis, np.ndarray)
            else sparse.vstack([self.basis, sparse.csr_array(rows)], format="csr")
        )
        return replace(self, basis=basis, leftover=np.append(np.zeros(self.size), leftover))

    def compressed(self, rank: int) -> "Source":
        """The nearest source with a dense basis of at most `rank` columns."""
        if self.is_individual:
            return self
        if self.basis.shape[1] <= min(rank, self.size):
            return replace(self, basis=dense(self.basis))
        directions = leading_directions(self.basis, rank)
        lift = self.lift and replace(
            self.lift, matrix=self.lift.matrix @ directions, shift=self.lift.shift @ directions
        )
        return replace(self, basis=self.basis @ directions, lift=lift)

    def standardised(self) -> "Source | None":
        """Scaled to a variance of 1 between entities, and centred if dense. None if constant."""
        centre = np.asarray(self.basis.mean(axis=0))
        total = squared_norms(self.basis).mean()
        if (spread := total - centre @ centre) <= 1e-9 * total:
            return None
        is_dense, scale = isinstance(self.basis, np.ndarray), spread**-0.5
        basis = (self.basis - centre if is_dense else self.basis) * scale
        lift = self.lift and replace(
            self.lift,
            matrix=self.lift.matrix * scale,
            shift=(self.lift.shift + centre * is_dense) * scale,
        )
        return replace(self, basis=basis, lift=lift)


def individual(entity: str, size: int) -> Source:
    """Variation that each entity has on its own: the identity covariance."""
    return Source("individual", entity, sparse.eye_array(size, format="csr"), is_individual=True)


def linear(name: str, origin: str, basis: Matrix, block: str) -> Source:
    """The linear kernel on `basis`, where a new entity's row is its `block` of features."""
    width = basis.shape[1]
    lift = Lift(block, sparse.eye_array(width, format="csr"), np.zeros(width))
    return Source(name, origin, basis, lift)


@dataclass(frozen=True, eq=False)
class KernelSource:
    """A kernel on `inputs`, (n, d), whose parameters are hyperparameters named `prefix`_name.

    Attributes
    ----------
    block
        The block of `Features` that gives a new entity's inputs. With None they are zeros.
    centre : (d,)
        Subtracted from inputs, because stationary kernels lose precision far from the origin.
    most_landmarks
        The basis is exact up to this many entities, and Nystrom's approximation beyond.
    added
        How many of the entities are new.
    """

    name: str
    origin: str
    kernel: Kernel
    inputs: Floats
    block: str | None
    centre: Floats
    prefix: str = ""
    most_landmarks: int = 2000
    added: int = 0
    is_individual = False

    @property
    def size(self) -> int:
        return len(self.inputs)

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

    def covariance(self, values: Values, rows: Ints, columns: Ints) -> Floats:
        """The block of the covariance between two sets of entities."""
        second = None if np.array_equal(rows, columns) else self.centred(columns)
        return self.kernel.matrix(self.own(values), self.centred(rows), second)

    def variance(self, values: Values, rows: Ints) -> Floats:
        """The diagonal of the covariance."""
        return self.kernel.diagonal(self.own(values), self.centred(rows))

    def gradient(self, values: Values, rows: Ints, cotangent: Floats) -> Mapping[str, Floats]:
        """The gradient of sum(cotangent * covariance among `rows`) by each hyperparameter."""
        own = self.kernel.gradient(self.own(values), self.centred(rows), cotangent)
        return {f"{self.prefix}_{name}": slope for name, slope in own.items()}

    def at(self, values: Values) -> Source:
        """The basis K(entities, landmarks) L^-T, with L L' = K(landmarks, landmarks)."""
        landmarks = self.landmarks
        among = self.covariance(values, landmarks, landmarks)
        identity = np.eye(len(landmarks))
        root = linalg.cholesky(among + JITTER * among.diagonal().mean() * identity, lower=True)
        matrix = linalg.solve_triangular(root, identity, lower=True).T
        if len(landmarks) < self.size:
            root = self.covariance(values, np.arange(self.size), landmarks) @ matrix
        kept = {name: values[name] for name in self.priors}
        lift = Lift("", matrix, np.zeros(len(landmarks)), self, kept)
        leftover = None
        if self.added:
            everyone = np.arange(self.size)
            leftover = np.maximum(self.variance(values, everyone) - squared_norms(root), 0)
            leftover[: -self.added] = 0
        return Source(self.name, self.origin, root, lift, leftover)

    def low_rank(self, values: Values) -> Source:
        """The basis on few enough landmarks for the low-rank solver."""
        return replace(self, most_landmarks=LOW_RANK_LANDMARKS).at(values)

    def extended(self, new: Features) -> "KernelSource":
        """The same source with `new` entities after the others, and the same landmarks."""
        blank = np.zeros((new.coded.shape[0], self.inputs.shape[1]))
        added = getattr(new, self.block) if self.block else blank
        return replace(self, inputs=np.vstack([self.inputs, added]), added=len(added))


type AnySource = Source | KernelSource
