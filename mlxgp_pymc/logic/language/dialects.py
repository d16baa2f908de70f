"""The ways in which Markov logic systems read the same text differently."""

from dataclasses import dataclass, replace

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
    whole_numbers
        Whole numbers divide as in C: the quotient is rounded towards zero.
    open_types
        Rules and facts may use constants that their type's declaration does not list.
    pracmln_rules
        A quantifier covers only the next bracket, and facts may hold names in lower case.
    marked_variables
        pracmln's PRACGrammar, in which only `?x` is a variable. In its StandardGrammar, `v` binds
        tighter than `^`.
    """

    name: str
    upper_case_variables: bool = False
    splits_clauses: bool = False
    closes_evidence: bool = False
    whole_numbers: bool = False
    open_types: bool = False
    pracmln_rules: bool = False
    marked_variables: bool = False

    def reads_as_variable(self, name: str) -> bool:
        """Whether `name` is a variable. Scripts without case give constants."""
        if name[0] == "?" or self.marked_variables:
            return name[0] == "?"
        return name[0].isupper() if self.upper_case_variables else name[0].islower()

    @property
    def convention(self) -> str:
        """The case convention, as a sentence for error messages."""
        if self.marked_variables:
            return "In pracmln's PRACGrammar variables start with ?, and other names are constants."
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
# `PRACMLN` stands for whichever of the two grammars the rules and the evidence turn out to need.
PRACMLN = Dialect("pracmln", open_types=True, pracmln_rules=True)
STANDARD_GRAMMAR = replace(PRACMLN, name="pracmln-standard")
PRAC_GRAMMAR = replace(PRACMLN, name="pracmln-prac", marked_variables=True)
DIALECTS = {
    dialect.name: dialect
    for dialect in (
        DEFAULT,
        Dialect("prolog", upper_case_variables=True),
        Dialect(
            "alchemy",
            splits_clauses=True,
            closes_evidence=True,
            whole_numbers=True,
            open_types=True,
        ),
        PRACMLN,
        STANDARD_GRAMMAR,
        PRAC_GRAMMAR,
        Dialect("tuffy", open_types=True),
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
