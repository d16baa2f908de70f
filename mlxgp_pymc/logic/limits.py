"""Sizes past which rules are refused, before the work starts."""

MAX_STATEMENT_CHARACTERS = 20_000
MAX_NESTING = 40
MAX_RULES = 100_000  # after templates and clauses are expanded
MAX_RANGE = 1_000_000
MAX_GROUNDINGS = 20_000_000  # that evidence leaves open, over all the rules
MAX_STATES = 100_000_000  # of all the unknown variables together
MAX_TABLE_CELLS = 200_000_000  # over the truth tables of one rule

# A predicate with more atoms than this keeps only those that a fact or a grounding mentions.
MAX_LISTED_ATOMS = 1_000_000
