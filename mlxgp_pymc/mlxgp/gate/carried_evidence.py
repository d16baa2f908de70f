"""The part of the evidence that still holds when the rules are applied to other rows."""

import pandas as pd

from mlxgp_pymc.logic.constants import write_constant
from mlxgp_pymc.logic.grounding import Grounding
from mlxgp_pymc.logic.language.databases import Database, EvidencePart


def carried_evidence(database: Database, grounding: Grounding) -> list[EvidencePart]:
    """The constants that `database` lists, and its facts that name no site.

    A predicate of sites keeps an empty table, since evidence may be all that declares it.
    """
    parts: list[EvidencePart] = [
        f"{name} = {{{', '.join(map(write_constant, constants))}}}"
        for name, constants in database.domains.items()
    ]
    group = grounding.universe.sites.group_name
    for facts in database.facts:
        predicate = grounding.numbering.predicates[facts.predicate]
        if predicate.site_positions:
            groups = [] if group is None else [group]
            table = pd.DataFrame(columns=[*range(len(predicate.domains)), *groups])
        else:
            columns = {header: column.given.array for header, column in facts.arguments.items()}
            table = pd.DataFrame({**columns, "probability": facts.probability})
        parts.append({facts.predicate: table})
    return parts
