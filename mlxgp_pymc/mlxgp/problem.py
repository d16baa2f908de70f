"""What every algorithm works on: the rows as arrays, the experts bound to them, and the gate."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pymc as pm

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.gp.kernels import Recipe
from mlxgp_pymc.gp.likelihoods import LIKELIHOODS, Likelihood
from mlxgp_pymc.logic.language.databases import EvidenceLike
from mlxgp_pymc.mlxgp.density import LEVELS, PAPER, Powers
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.observations import ColumnRoles, Observations
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.process import Outputs, Process
from mlxgp_pymc.wording import suggestion

NEW_ROWS = "the new rows"


@dataclass(frozen=True, eq=False)
class Problem:
    """An MLxGP with its data read, its priors completed and its rules grounded.

    Attributes
    ----------
    table, roles
        The typed columns, and the part that each plays. They label answers and check new rows.
    outputs
        The observations of each measured column.
    processes
        One for each expert.
    gate
    levels
        Whether regimes keep to their levels. `estimate` decides "auto".
    tempering
        A power on the whole likelihood. `estimate` lowers it for noise that oscillates.
    has_default_kernels
        Whether the user left every expert's kernel and lengthscale to us.
    """

    table: Table
    roles: ColumnRoles
    outputs: Mapping[str, Observations]
    processes: tuple[Process, ...]
    gate: Gate
    levels: bool | Literal["auto"]
    tempering: float = 1.0
    has_default_kernels: bool = False

    @classmethod
    def of(
        cls,
        table: Table,
        roles: ColumnRoles,
        experts: Mapping[str, Expert],
        gate: Gate,
        likelihood: str | Mapping[str, str],
        levels: bool | Literal["auto"],
    ) -> "Problem":
        """Bind the experts to the table's rows, which completes their priors."""
        if not isinstance(levels, bool | np.bool_) and levels != "auto":
            raise ValueError(f"levels must be 'auto', True or False, not {levels!r}.")
        site, kinds = gate.sites.of_row, _read_likelihoods(likelihood, roles.outputs)
        if levels and levels != "auto" and any(kind.link for kind in kinds):
            raise ValueError("levels=True is for measurements with Normal noise, not for counts.")
        outputs = roles.observations(table, site, gate.sites.group[site], kinds, gate.n_experts)
        processes = []
        for name, expert in experts.items():
            own = expert.for_outputs(roles.outputs)
            noisy = [kind for kind, each in zip(kinds, own, strict=True) if each.noise is not None]
            if noisy and all(kind.link for kind in noisy):
                raise ValueError(f"A {noisy[0].name} output has no noise, but {name!r} gives one.")
            expert = expert if roles.has_output_axis else own[0]
            processes.append(Process(name, expert, _for_process(roles, outputs)))
        levels = levels if levels == "auto" else bool(levels)
        is_default = all(e.has_default_kernel and e.lengthscale is None for e in experts.values())
        return cls(
            table, roles, outputs, tuple(processes), gate, levels, has_default_kernels=is_default
        )

    @property
    def observations(self) -> Observations:
        """Of the first output. All have the same inputs, sites and groups."""
        return next(iter(self.outputs.values()))

    @cached_property
    def measured(self) -> Bools:
        """(rows,) whether any output has a value."""
        return np.logical_or.reduce([rows.observed for rows in self.outputs.values()])

    @property
    def all_outputs(self) -> list[Output]:
        """Each expert's, in turn."""
        return [output for process in self.processes for output in process.outputs.values()]

    @property
    def typical(self) -> Bools:
        """(outputs, rows) false for a measurement that is plainly an outlier."""
        return np.array([output.typical for output in self.processes[0].outputs.values()])

    @cached_property
    def may_be_outlier(self) -> Bools:
        """(outputs, rows) the measurements whose likelihood has outliers."""
        each = self.outputs.values()
        return np.array([rows.observed & (rows.likelihood.log_inlier < 0) for rows in each])

    @property
    def is_plain(self) -> bool:
        """Whether no expert has a Gaussian process, so that rows are independent given those."""
        return all(output.is_plain for output in self.all_outputs)

    @property
    def is_rough(self) -> bool:
        """Whether `estimate` put Matern12 in the place of the default kernel."""
        return self.has_default_kernels and self.all_outputs[0].expert.kernel is pm.gp.cov.Matern12

    @property
    def names(self) -> list[str]:
        """Of the experts."""
        return [process.name for process in self.processes]

    @property
    def shape(self) -> tuple[int, int]:
        """(sites, experts)."""
        return self.gate.sites.count, len(self.processes)

    @cached_property
    def powers(self) -> Powers:
        """On the terms of the density."""
        assert self.levels != "auto"
        return Powers(*(self.tempering * power for power in (LEVELS if self.levels else PAPER)))

    @property
    def description(self) -> str:
        """Which density it has, in words."""
        meaning = "each regime keeps to its own level" if self.levels else "the paper's model"
        names = {output: rows.likelihood.name for output, rows in self.outputs.items()}
        likelihood = names if len({*names.values()}) > 1 else self.observations.likelihood.name
        scales = {"poisson": "a count is a log rate", "bernoulli": "a Boolean is a log odds"}
        notes = [f"The mean of {scales[name]}." for name in scales if name in names.values()]
        if self.is_rough:
            notes.append("The kernel is Matern12, since the series is as rough as a random walk.")
        if self.tempering < 1:
            notes.append(
                f"The noise oscillates, so the likelihood has the power {self.tempering:.2f}."
            )
        return "\n".join([f"levels={self.levels}: {meaning}. likelihood={likelihood!r}.", *notes])

    @cached_property
    def interchangeable(self) -> list[list[int]]:
        """Classes of two or more experts that neither the rules nor the priors tell apart."""
        classes: dict[Hashable, list[int]] = {}
        for index, members in enumerate(self.gate.interchangeable()):
            for k in members:
                classes.setdefault((index, self.processes[k].definition), []).append(k)
        return [alike for alike in classes.values() if len(alike) > 1]

    @property
    def is_hierarchical(self) -> bool:
        """Whether a prior or kernel depends on further random variables."""
        return any(process.parameters.is_hierarchical for process in self.processes)

    @property
    def lengthscale_in_seconds(self) -> bool:
        has_times = any(self.table[name].kind != "numbers" for name in self.roles.x)
        return has_times and not self.is_plain

    @property
    def definition(self) -> list[object]:
        """Equal for two problems whose data, priors and ground network agree."""
        rows, network = self.observations, self.gate.network
        arrays: list[np.ndarray] = [rows.x, rows.site, network.unary, *rows.columns.values()]
        arrays += [each.y for each in self.outputs.values()]
        arrays += [network.weights[~self.gate.learned]]
        arrays += [array for block in network.factors for array in (block.variables, block.truth)]
        for parameters in (process.parameters for process in self.processes):
            arrays += parameters.values(parameters.start + parameters.scale).values()
        kinds = [
            (process.name, prefix, output.kernel.name, output.likelihood.name, output.linear.names)
            for process in self.processes
            for prefix, output in process.outputs.items()
        ]
        return [*(array.tobytes() for array in arrays), *kinds, self.levels, self.tempering]

    def current(self) -> "Problem":
        """At the values that the experts' `pm.Data` has now."""
        return replace(self, processes=tuple(process.current() for process in self.processes))

    def with_solver(self, solver: str) -> "Problem":
        return replace(self, processes=tuple(p.with_solver(solver) for p in self.processes))

    def with_kernel(self, kernel: Recipe) -> "Problem":
        return replace(self, processes=tuple(p.with_kernel(kernel) for p in self.processes))

    def with_rule_weights(self, weights: Floats) -> "Problem":
        return replace(self, gate=self.gate.with_weights(weights))

    def with_rows_hidden(self, hidden: Bools) -> "Problem":
        """The problem without those rows' `y`, which then have no bearing on default priors.

        `hidden` is (rows,), or (rows, outputs) to hide single cells.
        """
        frame, old = self.table.frame.copy(), self.observations
        cells = np.broadcast_to(np.transpose(hidden), (len(self.outputs), len(frame)))
        for (name, rows), own in zip(self.outputs.items(), cells, strict=True):
            frame[name] = np.where(own, np.nan, rows.y)
        table, kinds = Table(frame), [type(rows.likelihood) for rows in self.outputs.values()]
        outputs = self.roles.observations(table, old.site, old.group, kinds, self.gate.n_experts)
        given = _for_process(self.roles, outputs)
        processes = tuple(process.with_observations(given) for process in self.processes)
        return replace(self, table=table, outputs=outputs, processes=processes)

    def applied(self, data: Frame, evidence: EvidenceLike) -> "Problem":
        """The same experts, priors and rules on other measurements."""
        table = self.new_table(data)
        self._require_kinds(table)
        gate = self.gate.applied(table, evidence)
        kinds = [o.likelihood for o in self.outputs.values()]
        site = gate.sites.of_row
        outputs = self.roles.observations(
            table, site, gate.sites.group[site], kinds, gate.n_experts
        )
        given = _for_process(self.roles, outputs)
        processes = tuple(process.applied(given) for process in self.processes)
        return replace(self, table=table, outputs=outputs, processes=processes, gate=gate)

    def new_table(self, new: Frame | None) -> Table:
        """The caller's new rows under the data's own headers; by default, the data."""
        if new is None:
            return self.table
        names = [*self.gate.grounding.numbering.predicates, *self.table.frame.columns]
        table = Table(new, names, NEW_ROWS)
        # An evidence column may be left out, so a slip in its header would go unnoticed.
        strangers = {str(h).strip().casefold() for h in table.frame.columns if h not in self.table}
        for name, named in self.gate.columns.items():
            if name.casefold() in strangers:
                table.require(named.label)
        return table

    def new_observations(self, new: Table) -> Observations:
        """New rows as arrays, without their `y`."""
        self._require_kinds(new)
        site, group = self.gate.sites.locate(new), self.gate.sites.group_codes(new)
        return self.roles.rows(new, site, group, self.observations.likelihood)

    def new_measurements(self, new: Table) -> Floats:
        """(outputs, rows), with NaN for an empty cell."""
        return np.array([rows.likelihood.read(new[name]) for name, rows in self.outputs.items()])

    def _require_kinds(self, new: Table) -> None:
        for name in (*self.roles.x, *self.roles.linear):
            new[name].complete().require_kind(self.table[name].kind)

    def to_state(self) -> dict[str, Any]:
        """Plain data and tables, with every default resolved."""
        likelihoods = [rows.likelihood for rows in self.outputs.values()]
        return {
            "data": self.table.frame,
            "roles": vars(self.roles),
            "processes": [process.to_state() for process in self.processes],
            "gate": self.gate.to_state(),
            "likelihoods": [{"name": each.name, "fields": vars(each)} for each in likelihoods],
            "levels": self.levels,
            "tempering": self.tempering,
            "has_default_kernels": self.has_default_kernels,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], supplied: Mapping[str, Any]) -> "Problem":
        """`supplied` holds each custom kernel and prior, since a file holds no code."""
        table, roles = Table(state["data"]), ColumnRoles(**state["roles"])
        gate = Gate.from_state(table, state["gate"])
        site, durations = gate.sites.of_row, gate.settings.min_durations
        kinds = [LIKELIHOODS[saved["name"]](**saved["fields"]) for saved in state["likelihoods"]]
        outputs = roles.observations(table, site, gate.sites.group[site], kinds, gate.n_experts)
        given = _for_process(roles, outputs)
        processes = tuple(
            Process.from_state(each, given, supplied, durations.get(each["name"]))
            for each in state["processes"]
        )
        decided = (state[name] for name in ("levels", "tempering", "has_default_kernels"))
        return cls(table, roles, outputs, processes, gate, *decided)


def _for_process(roles: ColumnRoles, outputs: Mapping[str, Observations]) -> Outputs:
    return outputs if roles.has_output_axis else outputs[roles.outputs[0]]


def _read_likelihoods(given: str | Mapping[str, str], outputs: list[str]) -> list[type[Likelihood]]:
    """One for each output. One that a dict leaves out has the default."""
    names = given if isinstance(given, Mapping) else dict.fromkeys(outputs, given)
    for output, name in names.items():
        if output not in outputs:
            raise ValueError(
                f"likelihood names {output!r}, which is not among the outputs {outputs}."
                + suggestion(output, outputs)
            )
        if not isinstance(name, str) or name not in LIKELIHOODS:
            hint = suggestion(name, LIKELIHOODS)
            raise ValueError(f"likelihood must be one of {tuple(LIKELIHOODS)}, not {name!r}.{hint}")
    return [LIKELIHOODS[names.get(output, "robust")] for output in outputs]
