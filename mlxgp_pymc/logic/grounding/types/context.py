"""What a model adds to the user's rules: built-in types and predicates, and its data columns."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain, TypeDomain
from mlxgp_pymc.logic.grounding.types.scales import Scale
from mlxgp_pymc.logic.language.databases import Facts
from mlxgp_pymc.logic.language.program import Declaration


@dataclass(frozen=True)
class Context:
    """Empty for a knowledge base on its own.

    Attributes
    ----------
    domains
        Built-in types, under each of their names.
    declarations, facts
        Built-in predicates and columns, and what is known of them.
    categories
        For a categorical column, the constants of its first argument.
    measurements
        For a numeric column, its scale and its number at each site; NaN where it is empty.
    leading
        A predicate whose variables come first in the network, and stay variables when known.
    derived
        Predicates that follow from the sites alone, whose facts nobody stated.
    other_names
        Columns that no rule uses, to suggest for a misspelt name.
    lenient
        Whether a rule may name a site that does not exist. It then has no groundings.
    """

    sites: SiteDomain | None = None
    domains: dict[str, TypeDomain] = field(default_factory=dict)
    declarations: dict[str, Declaration] = field(default_factory=dict)
    facts: list[Facts] = field(default_factory=list)
    categories: dict[str, list[object]] = field(default_factory=dict)
    measurements: dict[str, tuple[Scale, Floats]] = field(default_factory=dict)
    leading: str | None = None
    derived: tuple[str, ...] = ()
    other_names: list[str] = field(default_factory=list)
    lenient: bool = False

    @property
    def group_name(self) -> Hashable | None:
        """The column that tells the series apart, if there is one."""
        return None if self.sites is None else self.sites.group_name
