"""Office occupancy (Candanedo and Feldheim 2016): is anyone in, from sensors and a calendar?"""

from collections.abc import Sequence

import pandas as pd

import mlxgp_pymc as mx

SENSORS = ["Temperature", "Humidity", "Light", "CO2"]
RULES = """
    closed(t) => expert(Empty, t).
    4 expert(e, t) => expert(e, t+1)
"""


def recordings(data: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each recording by name. The office is `closed` at weekends, and from 19:00 until 7:00."""
    time = data["date"].dt
    closed = (time.day_of_week >= 5) | (time.hour < 7) | (time.hour >= 19)
    by_name = data.assign(closed=closed).groupby("recording", sort=False)
    return {str(name): rows.reset_index(drop=True) for name, rows in by_name}


def model(recording: pd.DataFrame, sensors: Sequence[str] = SENSORS) -> mx.MLxGP:
    """Only the calendar says which expert is which."""
    return mx.MLxGP(recording, "date", list(sensors), ["Empty", "Occupied"], RULES)
