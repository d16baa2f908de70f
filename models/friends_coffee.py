"""Friends-Coffee (Schiegg et al. 2012, section 6): who drinks coffee, from a water meter.

The readings are simulated.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import mlxgp_pymc as mx

RULES = Path(__file__).with_suffix(".mln")
DAYS = np.arange(1, 31)
AT_WORK = {
    "Anna": np.setdiff1d(DAYS, [12, 13, 21, 22, 23]),
    "Bob": np.array([7, 8, 9, 10, 11, 12, 13, 15, 16, 17, 26]),
}


def simulate(anna_drinks: bool = False, seed: int = 0) -> pd.DataFrame:
    """Litres of `water` used each `day` in the kitchen, where Bob makes coffee when he is in."""
    rng = np.random.default_rng(seed)
    coffee = np.isin(DAYS, AT_WORK["Bob"]) | (anna_drinks & np.isin(DAYS, AT_WORK["Anna"]))
    much = rng.normal(6 + 0.7 * np.sin(DAYS / 3), 0.5)
    little = rng.normal(1, 0.25, DAYS.size)
    return pd.DataFrame({"day": DAYS, "water": np.where(coffee, much, little)})


def attendance() -> pd.DataFrame:
    """Whether each `person` was `present` on each `day`, and whether that is `recorded`."""
    table = pd.concat(
        pd.DataFrame({"person": person, "day": DAYS, "present": np.isin(DAYS, days)})
        for person, days in AT_WORK.items()
    )
    return table.assign(recorded=table["day"] % 3 == 1).reset_index(drop=True)


def model(data: pd.DataFrame, experts: dict[str, mx.Expert] | None = None) -> mx.MLxGP:
    """Bob drinks coffee and is Anna's friend. Who was in is known for every third day."""
    facts = ["friends(Anna, Bob)", "drinksCoffee(Bob)"] + [
        f"{'' if row.present else '!'}atWork({row.person}, {row.day})"
        for row in attendance().query("recorded").itertuples()
    ]
    experts = experts or {
        "Coffee": mx.Expert(mean=pm.Normal.dist(5, 2)),
        "NoCoffee": mx.Expert(mean=pm.Normal.dist(1, 1)),
    }
    return mx.MLxGP(
        data,
        x="day",
        y="water",
        experts=experts,
        rules=RULES,
        evidence="\n".join(facts),
        closed=["friends"],
    )
