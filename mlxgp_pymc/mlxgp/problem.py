"""What every algorithm works on: the rows as arrays, the experts bound to them, and the gate."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.gp.likelihoods import LIKELIHOODS
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.mlxgp.density import LEVELS, PAPER, Powers
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.observations import ColumnRoles, Observations
from mlxgp_pymc.mlxgp.process import Process
from mlxgp_pymc.wording import suggestion

NEW_ROWS = "the new rows"


@dataclass(frozen=True, eq=False)
class Problem:
    """An MLxGP with its data read, its priors completed and its rules grounded.

    Attributes
    ----------
    table, roles
        The typed columns, and the part that each plays. They label answers and check new rows.
    observations
    processes
        One for each expert.
    gate
    levels
        Whether regimes keep to their levels. `estimate` decides "auto".
    """

    table: Table
    roles: ColumnRoles
    observations: Observations
    processes: tuple[Process, ...]
    gate: Gate
    levels: bool | Literal["auto"]

    @classmethod
    def of(
        cls,
        table: Table,
        roles: ColumnRoles,
        experts: Mapping[str, Expert],
        gate: Gate,
        likelihood: str,
        levels: bool | Literal["auto"],
    ) -> "Problem":
        """Bind the experts to the table's rows, which completes their priors."""
        if not isinstance(likelihood, str) or likelihood not in LIKELIHOODS:
            hint = suggestion(likelihood, LIKELIHOODS)
            raise ValueError(f"likelihood must be one of {tuple(LIKELIHOODS)}.{hint}")
        if not isinstance(levels, bool | np.bool_) and levels != "auto":
            raise ValueError(f"levels must be 'auto', True or False, not {levels!r}.")
        site = gate.sites.of_row
        rows = roles.observations(table, site, gate.sites.group[site], LIKELIHOODS[likelihood])
        processes = tuple(Process(name, expert, rows) for name, expert in experts.items())
        return cls(
            table, roles, rows, processes, gate, levels if levels == "auto" else bool(levels)
        )

    @property
    def names(self) -> list[str]:
        """Of the experts."""
        return [process.name for process in self.processes]

    @property
    def shape(self) -> tuple[int, int]:
        """(sites, experts)."""
        return self.gate.sites.count, len(self.processes)

    @property
    def powers(self) -> Powers:
        """On the terms of the density."""
        assert self.levels != "auto"
        return LEVELS if self.levels else PAPER

    @property
    def description(self) -> str:
        """Which density it has, in words."""
        meaning = "each regime keeps to its own level" if self.levels else "the paper's model"
        likelihood = self.observations.likelihood.name
        return f"levels={self.levels}: {meaning}. likelihood={likelihood!r}."

    @cached_property
    def interchangeable(self) -> list[list[int]]:
        """Classes of two or more experts that neither the rules nor the priors tell apart."""
        classes: dict[Hashable, list[int]] = {}
        for index, members in enumerate(self.gate.interchangeable()):
            for k in members:
                classes.setdefault((index, self.processes[k].definition), []).append(k)
        return [alike for alike in classes.values() if len(alike) > 1]

    @property
    def priors_differ(self) -> bool:
        return len({process.definition for process in self.processes}) > 1

    @property
    def is_hierarchical(self) -> bool:
        """Whether a prior or kernel depends on further random variables."""
        return any(process.parameters.is_hierarchical for process in self.processes)

    @property
    def lengthscale_in_seconds(self) -> bool:
        return any(self.table[name].kind != "numbers" for name in self.roles.x)

    @property
    def definition(self) -> list[object]:
        """Equal for two problems whose data, priors and ground network agree."""
        rows, network = self.observations, self.gate.network
        arrays: list[np.ndarray] = [rows.x, rows.y, rows.site, network.unary]
        arrays += [network.weights[~self.gate.learned]]
        arrays += [array for block in network.factors for array in (block.variables, block.truth)]
        for parameters in (process.parameters for process in self.processes):
            arrays += parameters.values(parameters.start + parameters.scale).values()
        kernels = [(process.name, process.output.kernel.name) for process in self.processes]
        return [*(array.tobytes() for array in arrays), *kernels, rows.likelihood.name, self.levels]

    def rules_alone(self) -> Beliefs:
        """The beliefs that the rules and evidence give without the measurements."""
        return self.gate.beliefs(self.gate.solve(np.zeros(self.shape)))

    def current(self) -> "Problem":
        """At the values that the experts' `pm.Data` has now."""
        return replace(self, processes=tuple(process.current() for process in self.processes))

    def with_solver(self, solver: str) -> "Problem":
        return replace(self, processes=tuple(p.with_solver(solver) for p in self.processes))

    def with_rule_weights(self, weights: Floats) -> "Problem":
        return replace(self, gate=self.gate.with_weights(weights))

    def with_rows_hidden(self, hidden: Bools) -> "Problem":
        """The problem without those rows' `y`, which then have no bearing on default priors."""
        frame = self.table.frame.copy()
        frame[self.roles.y] = np.where(hidden, np.nan, self.observations.y)
        table, old = Table(frame), self.observations
        rows = self.roles.observations(table, old.site, old.group, type(old.likelihood))
        processes = tuple(process.with_observations(rows) for process in self.processes)
        return replace(self, table=table, observations=rows, processes=processes)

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
                table[named.label]  # raises an error that suggests the spelling
        return table

    def new_observations(self, new: Table) -> Observations:
        """New rows as arrays, without their `y`."""
        inputs, sites = self.roles.inputs(new), self.gate.sites
        for name in self.roles.x:
            new[name].require_kind(self.table[name].kind)
        site, group = sites.locate(new), sites.group_codes(new)
        y, likelihood = np.full(len(new), np.nan), self.observations.likelihood
        return Observations(inputs, y, site, group, likelihood, self.roles.labels(new))

    def to_state(self) -> dict[str, Any]:
        """Plain data and tables, with every default resolved."""
        likelihood = self.observations.likelihood
        return {
            "data": self.table.frame,
            "roles": vars(self.roles),
            "processes": [process.to_state() for process in self.processes],
            "gate": self.gate.to_state(),
            "likelihood": {"name": likelihood.name, "fields": vars(likelihood)},
            "levels": self.levels,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], supplied: Mapping[str, Any]) -> "Problem":
        """`supplied` holds each custom kernel and prior, since a file holds no code."""
        table, roles = Table(state["data"]), ColumnRoles(**state["roles"])
        gate = Gate.from_state(table, state["gate"])
        site, saved = gate.sites.of_row, state["likelihood"]
        likelihood = LIKELIHOODS[saved["name"]](**saved["fields"])
        rows = roles.observations(table, site, gate.sites.group[site], likelihood)
        processes = tuple(Process.from_state(each, rows, supplied) for each in state["processes"])
        return cls(table, roles, rows, processes, gate, state["levels"])
