"""The calls that `release` times. They use only what 0.1.0 has."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import mlxgp_pymc as mx
from benchmarks import mlxgp_calls, mrgp_calls
from benchmarks.calls import SAMPLE, Calls, shared_calls
from models import kitchen, motorcycle, regimes


def mlxgp(
    construct: Callable[[], mx.MLxGP],
    new: pd.DataFrame,
    asked: tuple[str, str, None],
    made: dict[str, Any],
    file: Path,
) -> Calls:
    """Every call along one input. Over several, only those of a fit, since sampling is dense."""
    calls = {
        "construct": construct,
        "construct and print": lambda: repr(construct()),
        "rules_alone": lambda: made["construct"].rules_alone(),
        "fit": lambda: made["construct"].fit(progressbar=False),
        **mlxgp_calls.result_calls(lambda: made["fit"], new, asked),
    }
    if len(construct().x) > 1:
        return calls
    calls |= mlxgp_calls.series_calls(lambda: made["fit"]) | shared_calls(made, file)
    sampled = mlxgp_calls.result_calls(lambda: made["result_from"], new, asked)
    return (
        calls
        | {f"{name}, sampled": call for name, call in sampled.items()}
        | {"sample_posterior_predictive": lambda: made[SAMPLE].sample_posterior_predictive(0)}
    )


def crash(made: dict[str, Any], file: Path) -> Calls:
    data = mx.datasets.motorcycle()
    new, asked = (
        data.assign(times=data["times"] + 0.05),
        ("expert(After, 40)", "expert(Impact, 20.2)"),
    )
    return mlxgp(motorcycle.model, new, (*asked, None), made, file)


def trips(made: dict[str, Any], file: Path) -> Calls:
    data, asked = kitchen.simulate(), ("segment(Knife, 40)", "expert(Counter, 50)", None)
    return mlxgp(
        partial(kitchen.model, data), data.assign(time=data["time"] + 0.5), asked, made, file
    )


def series(rows: int, made: dict[str, Any], file: Path) -> Calls:
    data, asked = (
        regimes.simulate_series(rows),
        ("expert(A, 15)", "expert(B, 200) => expert(B, 201)", None),
    )
    construct = partial(mx.MLxGP, data, "time", "value", ["A", "B", "C"])
    return mlxgp(construct, data.assign(time=data["time"] + 0.5), asked, made, file)


def ground(side: int, made: dict[str, Any], file: Path) -> Calls:
    data, asked = (
        regimes.simulate_ground(side),
        ("expert(A, 15)", "expert(B, 16) => expert(B, 17)", None),
    )
    construct = partial(mx.MLxGP, data, ["east", "north"], "height", ["A", "B"])
    return mlxgp(construct, data.assign(east=data["east"] + 0.5), asked, made, file)


def smokers(people: int, made: dict[str, Any], file: Path) -> Calls:
    """A ring of friends, in which every third person is known to smoke."""
    rules = """
        1.5 Smokes(x) => Cancer(x)
        1.1 Friends(x, y) => (Smokes(x) <=> Smokes(y))
    """
    facts = [f"Friends({i}, {(i + step) % people})" for i in range(people) for step in (1, 2)]
    facts += [f"Smokes({i})" for i in range(0, people, 3)]
    evidence = "\n".join(facts)
    labelled = "\n".join([*facts, *(f"Cancer({i})" for i in range(0, people, 2))])
    return {
        "construct": lambda: mx.KnowledgeBase(rules),
        "infer": lambda: made["construct"].infer(evidence, ["Friends"]),
        "print": lambda: repr(made["construct"]) + repr(made["infer"]),
        "query": lambda: made["infer"].query("Cancer"),
        "probability": lambda: made["infer"].probability("Cancer(1)"),
        "probability, given": lambda: made["infer"].probability("Cancer(1)", "Cancer(2)"),
        "most_likely": lambda: made["infer"].most_likely(),
        "learn": lambda: made["construct"].learn(labelled, ["Smokes", "Cancer"]),
    }


CASES: dict[str, Callable[[dict[str, Any], Path], Calls]] = {
    "motorcycle": crash,
    "kitchen": trips,
    "series-300": partial(series, 300),
    "series-3000": partial(series, 3000),
    "grid-400": partial(ground, 20),
    "grid-2500": partial(ground, 50),
    "smokers-30": partial(smokers, 30),
    "smokers-3000": partial(smokers, 3000),
    "ratings-500": partial(mrgp_calls.released_calls, mrgp_calls.Size(500, 90)),
    "ratings-5000": partial(mrgp_calls.released_calls, mrgp_calls.Size(5000, 450)),
}
