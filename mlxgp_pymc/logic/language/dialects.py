"""The ways in which Markov logic systems read the same text differently."""

from dataclasses import dataclass

from mlxgp_pymc.wording import suggestion


@dataclass(frozen=True)
class Dialect:
    """One system's conventions.

    Attributes
    ----------
    upper_case_variables
        Variables start in upper case and constants in lower case.
    splits_clauses
        A formula's weight is shared out among the clauses of its conjunctive normal form.
    closes_evidence
        A predicate that has evidence is closed, unless it is the one asked about.
    pracmln_rules
        A quantifier covers only the next bracket. In a rule with `?x` variables every bare name
        is a constant, and in any other `v` binds tighter than `^`.
    """

    name: str
    upper_case_variables: bool = False
    splits_clauses: bool = False
    closes_evidence: bool = False
    pracmln_rules: bool = False

    def reads_as_variable(self, name: str) -> bool:
        """Whether a bare `name` is a variable. Scripts without case give constants."""
        return name[0].isupper() if self.upper_case_variables else name[0].islower()

    @property
    def convention(self) -> str:
        """The case convention, as a sentence for error messages."""
        if self.upper_case_variables:
            return (
                "In the prolog dialect variables start in upper case, and constants start in "
                "lower case or are numbers or quoted."
            )
        return (
            "Variables start in lower case, and constants start in upper case or are numbers or "
            'quoted; dialect="prolog" reads the opposite case convention.'
        )


DEFAULT = Dialect("default")
DIALECTS = {
    dialect.name: dialect
    for dialect in (
        DEFAULT,
        Dialect("prolog", upper_case_variables=True),
        Dialect("alchemy", splits_clauses=True, closes_evidence=True),
        Dialect("pracmln", pracmln_rules=True),
        Dialect("tuffy"),
    )
}


def dialect_named(name: str) -> Dialect:
    """The dialect called `name`."""
    if name not in DIALECTS:
        raise ValueError(
            f"There is no dialect {name!r}; choose from {list(DIALECTS)}."
            f"{suggestion(name, DIALECTS)}"
        )
    return DIALECTS[name]
