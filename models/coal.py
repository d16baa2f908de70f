"""British coal-mining disasters (Jarrett 1979): when did their rate fall?"""

import pandas as pd

import mlxgp_pymc as mx

ONE_CHANGE = """
    first(t) => expert(Before, t).
    expert(After, t) => expert(After, t+1).
"""


def model(data: pd.DataFrame, rules: str = ONE_CHANGE) -> mx.MLxGP:
    """Two constant rates. The rules allow one change at most, in any year alike."""
    experts = {"Before": mx.Expert(amplitude=0), "After": mx.Expert(amplitude=0)}
    return mx.MLxGP(data, "year", "disasters", experts, rules, likelihood="poisson")
