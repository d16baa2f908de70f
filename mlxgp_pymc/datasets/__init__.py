"""The small data set that ships with the package."""

from pathlib import Path

import pandas as pd


def motorcycle() -> pd.DataFrame:
    """Head acceleration in a staged motorcycle crash: `times` in ms and `accel` in g.

    The 133 readings are from Silverman (1985), *Journal of the Royal Statistical Society B* 47,
    as distributed in the R package MASS (Venables and Ripley, 2002).
    """
    return pd.read_csv(Path(__file__).with_name("motorcycle.csv"))
