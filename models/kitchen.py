"""Kitchen (Schiegg et al. 2012, Table 1): read what is being carried from the height of a hand.

The paper uses a recording from the TUM Kitchen data set. The motion here is simulated.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import mlxgp_pymc as mx

RULES = Path(__file__).with_suffix(".mln")
IN_CUPBOARD = ("Plate", "Cup")


def simulate(
    steps: int = 30, order: tuple[str, ...] = ("Plate", "Knife", "Cup"), seed: int = 0
) -> pd.DataFrame:
    """The hand's `height` in cm at each `time`, over one trip of about `steps` for each object.

    A trip to the cupboard is a high, smooth reach. On a trip to the counter the hand stays low
    and swings with the stride. `carried` is the truth, which the model does not read.
    """
    rng = np.random.default_rng(seed)
    trips = []
    for item in order:
        length = round(steps * rng.uniform(0.8, 1.2))
        progress = np.linspace(0, 1, length)
        if item in IN_CUPBOARD:
            reach = rng.uniform(55, 70) * np.exp(
                -(((progress - rng.uniform(0.35, 0.5)) / 0.2) ** 2)
            )
            height = 105 + reach + rng.normal(0, 1.5, length)
        else:
            height = 90 + 4 * np.sin(6 * np.pi * progress) + rng.normal(0, 1.5, length)
        trips.append(pd.DataFrame({"height": height, "carried": item}))
    return pd.concat(trips, ignore_index=True).reset_index(names="time")


def model(data: pd.DataFrame, first: str = "Plate") -> mx.MLxGP:
    """Table 1, told where things are kept and which is carried `first`.

    Plate and cup share an expert, so no data could say which of the two came first.
    """
    facts = [f"inCupboard({item})" for item in IN_CUPBOARD]
    facts.append(f"segment({first}, {data['time'].min()})")
    return mx.MLxGP(
        data,
        x="time",
        y="height",
        experts=["Cupboard", "Counter"],
        rules=RULES,
        evidence="\n".join(facts),
        closed=["inCupboard"],
    )
