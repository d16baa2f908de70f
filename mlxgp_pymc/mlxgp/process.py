"""One expert bound to the data: a Gaussian process over the sites that it is given."""

import copy
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.graph_kernel import GraphKernel
from mlxgp_pymc.gp.kernels import Covariance
from mlxgp_pymc.gp.optimise import Mode, Objective
from mlxgp_pymc.gp.solvers.choice import choose_solver
from mlxgp_pymc.gp.solvers.points import LOG_2PI, Points
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, KERNEL, NOISE, Solver
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.observations import Observations

# The least noise, relative to the signal, at which a Cholesky factor is still reliable.
NOISE_FLOOR = 1e-5


class Process:
    """Methods take `free`, the vector of `parameters`, and a weight in [0, 1] for each site.

    Attributes
    ----------
    parameters
        The mean, the noise, the amplitude and the kernel's own.
    inputs : (rows, inputs)
        What the kernel sees: centred for a stationary one, whose distances lose digits otherwise.
    """

    def __init__(self, name: str, expert: Expert, observations: Observations) -> None:
        self.name, self.expert = name, expert
        self.observations = observations
        x = observations.x
        self.kernel, self.parameters = expert.complete(observations)
        is_class = isinstance(expert.kernel, type)
        is_stationary = is_class or self.kernel.is_stationary(x.shape[1])
        self._origin = (x.min(axis=0) + x.max(axis=0)) / 2 if is_stationary else 0.0
        self.inputs = self.inputs_of(observations)
        seen = observations.observed
        self.points = Points.pool(
            self.inputs[seen],
            observations.group[seen],
            observations.site[seen],
            observations.y[seen],
        )
        self.solver_class = choose_solver(self.kernel, self.points)
        own = self.kernel.named(self.parameters.flat(self.parameters.start)[KERNEL])
        self._kernel_sd = 1.0 if is_class else self.kernel.diagonal(own, self.inputs).max() ** 0.5
        self._least_noise = 0.1 * NOISE_FLOOR * observations.level_and_spread[1]

    def with_solver(self, wanted: str) -> "Process":
        """The same process under another solver; "exact" rules out approximations."""
        other = copy.copy(self)
        other.solver_class = choose_solver(self.kernel, self.points, wanted)
        return other

    @property
    def is_plain(self) -> bool:
        """Whether the kernel is a stationary class whose only parameter is the lengthscale."""
        return isinstance(self.expert.kernel, type) and len(self.kernel.priors) == 1

    def stand_in(self) -> "Process":
        """Itself if it is plain; otherwise a Matern process with its mean and noise."""
        if self.is_plain:
            return self
        plain = Expert(mean=self.expert.mean, noise=self.expert.noise)
        return Process(self.name, plain, self.observations)

    def kernel_sample(self) -> Floats:
        """The kernel at its priors' centres, on the first few inputs and a few spread-out ones."""
        x = self.points.x
        own = self.kernel.named(self.parameters.flat(self.parameters.start)[KERNEL])
        return self.kernel.matrix(own, np.vstack([x[:3], x[:: len(x) // 3 + 1]]))

    def wiggly_start(self) -> Floats:
        """A free vector with a short lengthscale and little noise."""
        parameters = self.parameters
        free = parameters.start.copy()
        for name in parameters.slices.keys() & {"noise", "lengthscale", "ls"}:
            free[parameters.slices[name]] -= 1.5 * parameters.scale[parameters.slices[name]]
        return free

    @cached_property
    def definition(self) -> Hashable:
        """Equal for two processes with the same kernel and priors."""
        priors = self.parameters.priors.values()
        return self.kernel.recipe, repr(
            [id(p.source) if p.in_model else p.to_json() for p in priors]
        )

    def noise_floor(self, amplitude: Any) -> Any:
        """The least noise that the algebra takes, for a number or a tensor."""
        return amplitude * (NOISE_FLOOR * self._kernel_sd) + self._least_noise

    def inputs_of(self, rows: Observations) -> Floats:
        if isinstance(self.kernel, GraphKernel):
            return self.kernel.inputs_of(rows.label)
        return rows.x - self._origin

    def variable(self, parameter: str) -> tuple[str, str | None]:
        """A hyperparameter's name in PyMC and ArviZ, and its dimension if it is a vector."""
        name = f"{self.name}_{parameter}".replace("/", "_").replace("::", "_")
        prior = self.parameters.priors[parameter]
        if not prior.shape:
            return name, None
        by_input = parameter == "lengthscale" and prior.size == self.inputs.shape[1]
        return name, "input" if by_input else f"{name}_entry"

    def labelled(self, free: Floats) -> dict[str, float]:
        """The hyperparameters by name, with a vector's entries as `name[i]`."""
        return {
            f"{name}[{i}]" if value.ndim else name: float(entry)
            for name, value in self.parameters.named(self.thetas(free)).items()
            for i, entry in enumerate(value.flat)
        }

    def covariance(self, values: Mapping[str, Any]) -> Covariance:
        """The function's PyMC covariance over `inputs`, at values that may be symbolic."""
        own = [values[name] for name in list(self.parameters.priors)[KERNEL]]
        named = dict(zip(self.kernel.priors, own, strict=True))
        return self.kernel.covariance(named, self.inputs.shape[1]) * values["amplitude"] ** 2

    def thetas(self, free: Floats) -> Floats:
        """The hyperparameters as solvers take them. Leading axes of `free` are kept."""
        thetas = self.parameters.flat(free)
        floor = self.noise_floor(thetas[..., AMPLITUDE])
        thetas[..., NOISE] = np.maximum(thetas[..., NOISE], floor)
        return thetas

    def solver(self, site_weights: Floats) -> Solver:
        return self.solver_class(self.kernel, self.points, site_weights[self.points.site])

    def objective(self, site_weights: Floats) -> Objective:
        """The hyperparameters' log posterior. Keep it to evaluate one set of weights often."""
        return Objective(self.parameters, self.thetas, self.solver(site_weights).innovations)

    def log_marginal(self, free: Floats, site_weights: Floats) -> float:
        """The log marginal likelihood; -inf where the covariance is not valid."""
        return self.objective(site_weights).log_likelihood(free)

    def climb(
        self, free: Floats, site_weights: Floats, steps: int = 50, tolerance: float = 1e-3
    ) -> Mode:
        """The posterior mode of the hyperparameters nearest to `free`."""
        return self.objective(site_weights).climb(free, steps, tolerance)

    def leave_site_out(self, free: Floats, site_weights: Floats) -> Floats:
        """log p(a site's rows | the other sites), for every site; 0 where it has no `y`."""
        return self.cavity(free, site_weights)[0]

    def cavity(self, free: Floats, site_weights: Floats) -> tuple[Floats, Floats]:
        """`leave_site_out`, and each site's leverage: its precision over that of its prediction."""
        theta, points = self.thetas(free), self.points
        terms, variance = self.solver(site_weights).leave_site_out(theta)
        leverage = variance * points.count / theta[NOISE] ** 2
        return self.by_site(terms), self.by_site(leverage)

    def by_site(self, terms: Floats) -> Floats:
        """Sum a number for each point into one for each site."""
        return np.bincount(self.points.site, terms, minlength=self.observations.n_sites)

    def leave_row_out(self, free: Floats, site_weights: Floats) -> Floats:
        """log p(a row's y | the other rows), for every row; NaN where `y` is missing."""
        theta, points, rows = self.thetas(free), self.points, self.observations
        mean, variance = (
            m[points.of_row] for m in self.solver(site_weights).leave_point_out(theta)
        )
        y, count = rows.y[rows.observed], points.count[points.of_row]
        # Bring back the other rows that were pooled with this one.
        ratio = site_weights[rows.site[rows.observed]] * variance / theta[NOISE] ** 2
        others = count * points.y[points.of_row] - y
        mean = mean + ratio * (others - (count - 1) * mean) / (1 + ratio * (count - 1))
        variance = variance / (1 + ratio * (count - 1)) + theta[NOISE] ** 2
        density = np.full(len(rows.y), np.nan)
        density[rows.observed] = -0.5 * ((y - mean) ** 2 / variance + np.log(variance) + LOG_2PI)
        return density

    def predict(
        self, free: Floats, site_weights: Floats, rows: Observations
    ) -> tuple[Floats, Floats]:
        """The mean and variance, noise included, of a new measurement at each row."""
        theta = self.thetas(free)
        mean, variance = self.solver(site_weights).predict(theta, self.inputs_of(rows), rows.group)
        return mean, variance + theta[NOISE] ** 2

    def draw_function(self, free: Floats, site_weights: Floats, rng: np.random.Generator) -> Floats:
        """A posterior draw of the function, mean included, at every row of the data."""
        solver = self.solver(site_weights)
        return solver.draw(self.thetas(free), self.inputs, self.observations.group, rng)
