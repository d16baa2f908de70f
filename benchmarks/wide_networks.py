"""Networks too wide for a dense junction tree, each with an answer found in another way.

All are simulated. A case takes a seed for its random terms, and returns the rules, the evidence,
the predicate to ask about, and that predicate's true probabilities in the order of `query`.
"""

import copy
from functools import partial
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln, logsumexp, softmax

import mlxgp_pymc as mx
from benchmarks.harness import peer, report, timed

SEED = 1
# With 5,000 factors pyAgrum overruns its time limit by more than half a minute.
PEER_SECONDS, MOST_PEER_FACTORS = 2.0, 2_500


class Case(NamedTuple):
    rules: str
    predicate: str
    truth: np.ndarray
    evidence: object = None
    closed: tuple[str, ...] = ()

    def infer(self, **options):
        return mx.KnowledgeBase(self.rules).infer(self.evidence, self.closed, **options)

    def error_of(self, beliefs):
        found = beliefs.query(self.predicate)["probability"].to_numpy()
        return float(np.abs(found - self.truth.ravel()).max())


def declare(sites, states):
    return f"site = {{1,...,{sites}}}\nstate = {{1,...,{states}}}\nIn(site, state!)\n"


def fields(logs):
    """Rules that add `logs`, (sites, states), to the score."""
    return "".join(f"{value:.6f} In({i + 1}, {k + 1})\n" for (i, k), value in np.ndenumerate(logs))


def noise(rng, scale, *shape):
    return rng.normal(0, scale, shape).round(6)


def clique(sites, states, coupling, seed):
    """Everyone leans to agree with everyone, and to the first state: a sum over head counts."""
    weight = round(coupling / sites / 2, 6)
    bias = round(np.random.default_rng(seed).uniform(0.3, 1.0) / sites, 6)
    counts = np.arange(sites + 1)
    one = weight * counts**2 - gammaln(counts + 1)
    others = one
    for _ in range(states - 2):
        others = np.array([logsumexp(one[: total + 1] + others[total::-1]) for total in counts])
    first = softmax(one + bias * counts + others[::-1]) @ counts / sites
    truth = np.tile([first, *[(1 - first) / (states - 1)] * (states - 1)], sites)
    rules = f"{weight:.6f} In(x, k) ^ In(y, k)\n{bias:.6f} In(x, 1)"
    return Case(declare(sites, states) + rules, "In", truth)


def grid(side, states, weight, field, seed, frustrated=False):
    """Neighbours agree, or half of them disagree, under random fields: a transfer matrix."""
    rng, cells = np.random.default_rng(seed), 1 + np.arange(side**2).reshape(side, side)
    logs = noise(rng, field, side, side, states)
    across, down = rng.choice([1, -1 if frustrated else 1], (2, side, side - 1))
    down = down.T

    def link(sign):
        return np.exp(sign * weight * np.eye(states))

    def within(row):
        table = np.exp(logs[row, 0])
        for column in range(1, side):
            table = table[..., None] * (link(across[row, column - 1]) * np.exp(logs[row, column]))
        return table.ravel()

    def transfer(table, gap):
        for sign in down[gap]:
            table = table.reshape(states, -1).T @ link(sign)
        return table.ravel() / table.max()

    rows, above, below, truth = [within(row) for row in range(side)], [1.0], 1.0, []
    for row in range(side - 1):
        above.append(transfer(above[-1] * rows[row], row))
    for row in reversed(range(side)):
        joint = above[row] * rows[row] * below
        parts = [joint.reshape(states**column, states, -1) for column in range(side)]
        truth.insert(0, [np.einsum("asb->s", part) / joint.sum() for part in parts])
        below = transfer(below * rows[row], row - 1)

    ends = np.append(cells[:, :-1], cells[:-1]), np.append(cells[:, 1:], cells[1:])
    pairs, signs = pd.DataFrame(dict(enumerate(ends))), np.append(across, down)
    rules = declare(side**2, states) + "Like(site, site)\nUnlike(site, site)\n"
    rules += f"{weight} Like(x, y) ^ In(x, k) ^ In(y, k)\n"
    rules += f"{-weight} Unlike(x, y) ^ In(x, k) ^ In(y, k)\n" + fields(logs.reshape(-1, states))
    evidence = {"Like": pairs[signs > 0], "Unlike": pairs[signs < 0]}
    return Case(rules, "In", np.array(truth), evidence, ("Like", "Unlike"))


EQUIVALENCE = """
Same(record, record)
Same(x, x).
Same(x, y) => Same(y, x).
Same(x, y) ^ Same(y, z) => Same(x, z).
"""


def partitions(records, weight, seed):
    """Records 1 to 3 are one, and each match has the same weight: weighted Bell numbers."""
    block = np.exp(weight * np.arange(records + 1) * np.arange(-1, records))
    totals = [1.0]

    def joining(size, rest):
        """The weight of all worlds in which `size` records are one, beside `rest` others."""
        return sum(comb(rest, k) * block[size + k] * totals[rest - k] for k in range(rest + 1))

    for count in range(records):
        totals.append(joining(1, count))
    free, whole = records - 3, joining(3, records - 3)
    apart = sum(
        comb(free - 2, k) * block[3 + k] * joining(2, free - 2 - k) for k in range(free - 1)
    )
    truth = np.full((records, records), (joining(5, free - 2) + apart) / whole)
    truth[:3], truth[:, :3] = (joining(4, free - 1) / whole,) * 2
    truth[:3, :3] = truth[np.diag_indices(records)] = 1
    rules = f"record = {{1,...,{records}}}{EQUIVALENCE}{weight} Same(x, y)"
    return Case(rules, "Same", truth, "Same(1, 2)\nSame(2, 3)")


def record_linkage(records, scale, seed):
    """Each pair of records has its own weight for matching: a sum over subsets."""
    weights = np.triu(noise(np.random.default_rng(seed), scale, records, records), 1)
    subsets = np.arange(2**records)
    members = subsets[:, None] >> np.arange(records) & 1
    block, totals = np.exp(((members @ weights) * members).sum(axis=1)), np.ones(len(subsets))
    for whole in subsets[1:]:
        parts = subsets[(subsets & ~whole == 0) & (subsets & whole & -whole > 0)]
        totals[whole] = block[parts] @ totals[whole - parts]
    truth = members.T * (block * totals[::-1] / totals[-1]) @ members
    pairs = combinations(range(records), 2)
    rules = "".join(f"{weights[i, j]:.6f} Same({i + 1}, {j + 1})\n" for i, j in pairs)
    return Case(f"record = {{1,...,{records}}}{EQUIVALENCE}{rules}", "Same", truth)


ONE_EACH = "In(x, k) ^ x != y => !In(y, k).\n"


def matching(people, scale, seed):
    """People take one seat each, with random likings: permanents, by a sum over subsets."""
    logs, taken = noise(np.random.default_rng(seed), scale, people, people), np.arange(2**people)
    layers = np.split(np.argsort(sizes := np.bitwise_count(taken)), np.cumsum(np.bincount(sizes)))

    def steps(person):
        for seat in range(people):
            sets = layers[person][layers[person] >> seat & 1 == 0]
            yield seat, sets, sets | 1 << seat

    ahead, behind, truth = 1.0 * (taken == 0), 1.0 * (taken == taken[-1]), np.zeros(logs.shape)
    for person in range(people):
        for seat, before, after in steps(person):
            ahead[after] += ahead[before] * np.exp(logs[person, seat])
    for person in reversed(range(people)):
        for seat, before, after in steps(person):
            behind[before] += (onward := behind[after] * np.exp(logs[person, seat]))
            truth[person, seat] = ahead[before] @ onward / ahead[-1]
    return Case(declare(people, people) + ONE_EACH + fields(logs), "In", truth)


def own_seats(people, weight, seed):
    """Everyone leans to their own seat: a sum over the number of fixed points."""
    fixed = np.arange(people + 1)
    deranged = np.cumsum((-1.0) ** fixed * np.exp(-gammaln(fixed + 1)))[::-1]
    chances = deranged * np.exp(weight * fixed - gammaln(fixed + 1))
    own = chances @ fixed / chances.sum() / people
    truth = np.where(np.eye(people), own, (1 - own) / (people - 1))
    rules = "".join(f"{weight} In({i}, {i})\n" for i in fixed[1:])
    return Case(declare(people, people) + ONE_EACH + rules, "In", truth)


def duration_rules(least):
    spans = range(2, least + 1)
    return "".join(f"!In(t, k) ^ In(t+1, k) => In(t+{span}, k).\n" for span in spans)


def durations(sites, states, least, seed):
    """Every stretch but the first and last lasts `least` sites: a chain over (state, age)."""
    logs = noise(np.random.default_rng(seed), 0.3, sites, states)
    move = np.zeros((states, least, states, least))
    for state in range(states):
        move[state, -1, :, 0] = np.arange(states) != state
        move[state, np.arange(least), state, np.minimum(np.arange(least) + 1, least - 1)] = 1
    move, likelihoods = move.reshape(states * least, -1), np.exp(logs).repeat(least, axis=1)
    ahead, behind = (
        [likelihoods[0] * (np.arange(len(move)) % least == least - 1)],
        [move[0] * 0 + 1],
    )
    for site in range(1, sites):
        ahead.append(ahead[-1] / ahead[-1].sum() @ move * likelihoods[site])
        behind.append(move @ (likelihoods[-site] * behind[-1] / behind[-1].sum()))
    joint = (np.array(ahead) * behind[::-1]).reshape(sites, states, least).sum(axis=2)
    rules = declare(sites, states) + duration_rules(least) + fields(logs)
    return Case(rules, "In", joint / joint.sum(axis=1, keepdims=True))


# A clique of two states orders at a coupling of 2, of three at 2.77 and of five at 3.70.
# A grid of two states orders at a weight of 0.88, and of three at 1.005.
CASES = {
    "clique of 30, coupling 1": partial(clique, 30, 2, 1.0),
    "clique of 30, coupling 3": partial(clique, 30, 2, 3.0),
    "clique of 30, coupling 18": partial(clique, 30, 2, 18.0),
    "clique of 100, coupling 0.5": partial(clique, 100, 2, 0.5),
    "clique of 100, coupling 2": partial(clique, 100, 2, 2.0),
    "clique of 100, coupling 4": partial(clique, 100, 2, 4.0),
    "Potts clique of 40, 3 states, coupling 2": partial(clique, 40, 3, 2.0),
    "Potts clique of 60, 3 states, coupling 2.8": partial(clique, 60, 3, 2.8),
    "Potts clique of 40, 3 states, coupling 5": partial(clique, 40, 3, 5.0),
    "Potts clique of 40, 5 states, coupling 3": partial(clique, 40, 5, 3.0),
    "Potts clique of 60, 5 states, coupling 3.7": partial(clique, 60, 5, 3.7),
    "Potts clique of 40, 5 states, coupling 6": partial(clique, 40, 5, 6.0),
    "20 by 20 grid, weight 0.4": partial(grid, 20, 2, 0.4, 0.5),
    "20 by 20 grid, weight 0.88": partial(grid, 20, 2, 0.88, 0.05),
    "20 by 20 grid, weight 1.4": partial(grid, 20, 2, 1.4, 0.03),
    "20 by 20 grid, weight 1.4, strong fields": partial(grid, 20, 2, 1.4, 0.7),
    "13 by 13 Potts grid, weight 0.7": partial(grid, 13, 3, 0.7, 0.3),
    "13 by 13 Potts grid, weight 1": partial(grid, 13, 3, 1.0, 0.1),
    "13 by 13 Potts grid, weight 1.6": partial(grid, 13, 3, 1.6, 0.05),
    "20 by 20 frustrated grid, weight 0.8": partial(grid, 20, 2, 0.8, 0.3, frustrated=True),
    "20 by 20 frustrated grid, weight 1.4": partial(grid, 20, 2, 1.4, 0.3, frustrated=True),
    "20 by 20 frustrated grid, weight 2": partial(grid, 20, 2, 2.0, 0.3, frustrated=True),
    "13 by 13 frustrated Potts grid, weight 2": partial(grid, 13, 3, 2.0, 0.3, frustrated=True),
    "equivalence of 8": partial(partitions, 8, 0.0),
    "equivalence of 15": partial(partitions, 15, 0.0),
    "equivalence of 15, weight 0.12": partial(partitions, 15, 0.12),
    "equivalence of 25": partial(partitions, 25, 0.0),
    "record linkage of 9": partial(record_linkage, 9, 2.0),
    "record linkage of 14": partial(record_linkage, 14, 1.0),
    "record linkage of 14, strong": partial(record_linkage, 14, 2.5),
    "matching of 14": partial(matching, 14, 2.0),
    "matching of 23": partial(matching, 23, 1.0),
    "matching of 23, strong": partial(matching, 23, 3.0),
    "matching of 40, own seats": partial(own_seats, 40, 3.0),
    "durations of 20, 2 states": partial(durations, 500, 2, 20),
    "durations of 50, 3 states": partial(durations, 500, 3, 50),
    "durations of 100, 2 states": partial(durations, 1000, 2, 100),
}


def as_factors(network):
    """The product of all tables over each set of variables, each with a maximum of 1."""
    logs = {(v,): unary for v, unary in enumerate(np.split(network.unary, network.offsets[1:-1]))}
    for block in network.factors:
        table = block.log_table(network.weights[block.rule])
        for scope in block.variables if table.ndim else ():
            key = tuple(np.sort(scope))
            logs[key] = logs.get(key, 0) + table.transpose(np.argsort(scope))
    return {
        "cardinalities": network.cardinalities,
        "starts": np.cumsum([0, *map(len, logs)]),
        "variables": np.concatenate(list(logs)),
        "firsts": np.cumsum([0, *(table.size for table in logs.values())]),
        "values": np.concatenate([np.exp(table - table.max()).ravel() for table in logs.values()]),
    }


def pyagrum_errors(case, beliefs):
    """The largest errors of pyAgrum's engines on the same ground network; NaN where one fails."""
    factors = as_factors(beliefs.grounding.network)
    if len(factors["starts"]) > MOST_PEER_FACTORS:
        return {}
    errors, theirs = {}, copy.copy(beliefs)
    for name, marginals in peer("pyagrum_approximate", seconds=PEER_SECONDS, **factors).items():
        theirs.marginals = marginals
        errors[f"pyAgrum {name}"] = case.error_of(theirs)
    return errors


def row(name):
    case = CASES[name](SEED)
    beliefs, seconds, _ = timed(case.infer)
    ours = {"method": beliefs.method, "true error": case.error_of(beliefs), "error": beliefs.error}
    return {"network": name, **ours, "seconds": seconds} | pyagrum_errors(case, beliefs)


if __name__ == "__main__":
    partitions(12, 0.0, SEED).infer()  # compiles
    report("Wide networks, simulated", map(row, CASES))
