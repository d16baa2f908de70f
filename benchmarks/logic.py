"""Markov logic alone: the Kitchen rules against pyAgrum, and how inference grows with size."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import gammaln, softmax

import mlxgp_pymc as mx
from benchmarks.harness import isolated, peer, report, timed
from mlxgp_pymc.ragged import starts_of
from models import kitchen


def kitchen_beliefs(steps, objects="Plate, Knife, Cup"):
    """Parse, ground and solve Table 1, with simulated soft evidence on each step's expert."""
    header = f"site = {{1,...,{steps}}}\nmotion = {{Cupboard, Counter}}\nexpert(motion!, site)\n"
    text = kitchen.RULES.read_text(encoding="utf-8").replace("Plate, Knife, Cup", objects)
    rules = mx.KnowledgeBase(header + text)
    sites = np.arange(1, steps + 1)
    chances = np.where(3 * sites // steps == 1, 0.2, 0.8)
    motion = pd.DataFrame({"motion": "Cupboard", "site": sites, "probability": chances})
    facts = "inCupboard(Plate)\ninCupboard(Cup)\nsegment(Plate, 1)"
    return rules.infer([facts, {"expert": motion}], closed=["inCupboard"])


def as_tables(solution):
    """One table for each set of variables.

    pyAgrum does not rescale, and would underflow. So each table is divided by its maximum, and
    each variable's own table by what our pass took out there, which changes no marginal.
    """
    network, order = solution.engine.network, solution.engine.tree.order
    logs = {(v,): unary for v, unary in enumerate(np.split(network.unary, network.offsets[1:-1]))}
    for block in network.factors:
        for scope in block.variables:
            table = block.log_table(network.weights[block.rule]).transpose(np.argsort(scope))
            key = tuple(np.sort(scope))
            logs[key] = logs.get(key, 0) + table
    step = np.argsort(order)
    excess = solution.collected.shifts[step]
    for scope, table in logs.items():
        excess[min(scope, key=step.item)] -= table.max()
        logs[scope] = table - table.max()
    for variable, amount in enumerate(excess):
        logs[variable,] -= amount
    return {
        "cardinalities": network.cardinalities,
        "starts": starts_of([len(scope) for scope in logs]),
        "variables": np.concatenate(list(logs)),
        "firsts": starts_of([table.size for table in logs.values()]),
        "values": np.concatenate([np.exp(table).ravel() for table in logs.values()]),
    }


def against_pyagrum(steps):
    ours = timed(partial(kitchen_beliefs, steps), repeats=3)
    theirs = peer("pyagrum_tree", **as_tables(ours.value.solution))
    return {
        "steps": steps,
        "ground and solve, s": ours.seconds,
        "pyAgrum, s": theirs["seconds"],
        "times faster": theirs["seconds"] / ours.seconds,
        "largest difference": np.abs(theirs["marginals"] - ours.value.marginals).max(),
    }


def six_objects():
    beliefs = kitchen_beliefs(2000, "Plate, Knife, Cup, Fork, Spoon, Bowl")
    return beliefs.method, beliefs.error


def six_objects_row():
    (method, error), seconds, peak = isolated(six_objects)
    return {"method": method, "error": error, "seconds": seconds, "peak GB": peak}


def smokers(people):
    """The error in P(Smokes) and the groundings, with every friendship unknown and one smoker."""
    weight = 0.75 / people
    beliefs = mx.KnowledgeBase(f"""
        person = {{1,...,{people}}}
        Friends(person, person)
        Smokes(person)
        Cancer(person)
        1.5 Smokes(x) => Cancer(x)
        {weight:.10f} Friends(x, y) ^ Smokes(x) => Smokes(y)
        {weight:.10f} Friends(x, y) ^ Smokes(y) => Smokes(x)
    """).infer("Smokes(1)")
    # People are alike, so the exact answer is a sum over how many of the others smoke.
    others = np.arange(people)
    abstainers = people - 1 - others
    logs = -gammaln(others + 1) - gammaln(abstainers + 1)
    logs += others * np.log((1 + np.exp(-1.5)) / 2)
    logs += 2 * (others + 1) * abstainers * np.log((1 + np.exp(-weight)) / 2)
    exact = softmax(logs) @ others / (people - 1)
    error = np.abs(beliefs.query("Smokes")["probability"][1:] - exact).max()
    return error, beliefs.grounding.totals.sum(), beliefs.converged


def smokers_warm(people):
    smokers(40)
    return timed(partial(smokers, people), repeats=3 if people < 500 else 1)


def smokers_row(people):
    (error, groundings, converged), seconds, peak = isolated(smokers_warm, people).value
    return {
        "people": people,
        "groundings": int(groundings),
        "seconds": seconds,
        "microseconds a grounding": 1e6 * seconds / groundings,
        "peak GB": peak,
        "largest error": error,
        "converged": converged,
    }


if __name__ == "__main__":
    kitchen_beliefs(20)
    report("Kitchen rules, simulated evidence", [against_pyagrum(steps) for steps in (200, 2000)])
    report("Kitchen rules, six objects over 2,000 steps", [six_objects_row()])
    report("Smokers, all friendships unknown", [smokers_row(n) for n in (50, 100, 300, 1000)])
