"""Segment moves: reassign a whole segment of a series to another expert.

Site by site, a segment that sits with the wrong expert never leaves: each of its sites is well
predicted by the others. Scored as one block, it has no such support.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.conditioning import normal_log_density
from mlxgp_pymc.mlxgp.output import Output

CONTEXT_POINTS = 12  # of the expert's own, on either side
MOST_CHANGES = 0.15  # a candidate that changes at this share of the points marks no segments
SURPRISE = 3.0  # a prediction error, in standard deviations, that suggests a boundary


def segment_likelihoods(
    outputs: Sequence[Output], unconstrained: Sequence[Floats], candidates: Sequence[Floats]
) -> Floats:
    """(sites, experts): log p(a segment | the expert's points around it), shared among its sites.

    `candidates` are sets of site weights. The first says who owns each site now. A segment ends
    wherever one of them changes expert, and wherever the owner is surprised.
    """
    points = outputs[0].points
    owners = np.array([weights.argmax(axis=1)[points.site] for weights in candidates])
    changes = np.diff(np.vstack([points.group, owners]), prepend=-1) != 0
    is_steady = changes.mean(axis=1) < MOST_CHANGES
    begins = changes[:2].any(axis=0) | changes[is_steady].any(axis=0)
    for k, output in enumerate(outputs):
        solver = output.solver(1.0 * (candidates[0].argmax(axis=1) == k))
        terms = solver.innovations(output.hyperparameters(unconstrained[k][None]))
        begins[solver.kept] |= terms.error[0] ** 2 > SURPRISE**2 * terms.variance[0]
    edges, segment = np.append(np.flatnonzero(begins), len(points)), np.cumsum(begins) - 1
    shares = [
        _given_context(output, unconstrained[k], edges, np.flatnonzero(owners[0] == k))
        / np.diff(edges)
        for k, output in enumerate(outputs)
    ]
    return np.column_stack([outputs[0].by_site(share[segment]) for share in shares])


def _given_context(output: Output, unconstrained: Floats, edges: Ints, owned: Ints) -> Floats:
    """For each segment, its log density given the nearest `owned` points before and after it."""
    points, n_segments, steps = output.points, len(edges) - 1, np.arange(CONTEXT_POINTS)
    before, after = np.searchsorted(owned, edges[:-1]), np.searchsorted(owned, edges[1:])
    places = np.hstack([before[:, None] - CONTEXT_POINTS + steps, after[:, None] + steps])
    case, column = np.nonzero((places >= 0) & (places < len(owned)))
    context = owned[places[case, column]]
    is_near = points.group[context] == points.group[edges[case]]
    case, context = case[is_near], context[is_near]
    # Each case is a group of its own: first the segments with their contexts, then those alone.
    cases = np.concatenate(
        [np.repeat(np.arange(n_segments), np.diff(edges)), case, n_segments + case]
    )
    members = np.concatenate([np.arange(len(points)), context, context])
    order = np.lexsort((members, cases))
    copies = replace(points[members[order]], group=cases[order])
    solver = output.solver_class(output.kernel, copies, np.ones(len(copies)), output.mean)
    terms = solver.innovations(output.hyperparameters(unconstrained[None]))
    log_density = copies.log_density_of_scatter(terms.noise[0])
    log_density += normal_log_density(terms.error[0], terms.variance[0])
    totals = np.bincount(copies.group, log_density, 2 * n_segments)
    return totals[:n_segments] - totals[n_segments:]
