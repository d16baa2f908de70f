"""Graphs, matrices and triples give the model that their tables give."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import mlxgp_pymc as mx
from tests.mrgp.data import BETWEEN, bare, matrix_rows, ratings, similar

ENDS = {"source": "person", "target": "person"}


def model(relation, entities=None, **options):
    return mx.MRGP(entities, {"r": relation}, **options)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_a_graph_is_its_edges_and_all_its_nodes(kind):
    graph = kind(nx.karate_club_graph())
    graph.add_node(34)
    edges, options = nx.to_pandas_edgelist(graph), {"directed": graph.is_directed()}
    links = mx.Relation(edges, ENDS, unlisted="false", **options)
    assert model(mx.Relation.from_networkx(graph, "person")).same_as(
        model(links, {"person": bare(35)})
    )
    weighted = model(mx.Relation(edges, ENDS, "weight", **options), {"person": bare(35)})
    assert model(mx.Relation.from_networkx(graph, "person", "weight")).same_as(weighted)


def test_nodes_may_be_tuples():
    fit = model(mx.Relation.from_networkx(nx.grid_2d_graph(4, 4), "cell")).fit()
    assert fit.top(k=1, ids=[(0, 0)])["source"].tolist() == [(0, 0)]


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("between", [("drug", "target"), ("person", "person")])
def test_every_form_of_a_matrix_gives_one_fit(form, between):
    cells = 1 * (np.random.default_rng(0).random((14, 14)) < 0.15)
    cells = np.triu(cells, 1) + np.triu(cells, 1).T
    cells[5], cells[:, 5] = 0, 0
    ends = ENDS if between[0] == between[1] else dict(zip(between, between, strict=True))
    rows = matrix_rows(cells, ends)
    links = mx.Relation(rows.query("y == 1"), ends, directed=False, unlisted="false")
    expected = model(links, dict.fromkeys(between, bare(14))).fit().predict(rows)
    found = model(mx.Relation.from_matrix(form(cells), between=between)).fit().predict(rows)
    np.testing.assert_allclose(found["probability"], expected["probability"], atol=1e-6)


def test_an_empty_cell_of_a_matrix_is_unknown():
    stars = pd.DataFrame([[4, np.nan], [np.nan, np.nan], [2, 5]], list("abc"), ["x", "y"])
    for matrix in (stars, pl.from_pandas(stars.reset_index()), sparse.csr_array(stars.fillna(0))):
        found = model(mx.Relation.from_matrix(matrix, ("user", "movie")))
        assert found.observations()["value"].tolist() == [4, 2, 5]
        assert len(found.fit().top(k=5)) == 3


def test_triples_are_directed_relations_whose_other_pairs_are_false():
    triples = pd.DataFrame({"head": list("abca"), "relation": list("ppqq"), "tail": list("bcad")})
    found = mx.MRGP.from_triples(pl.from_pandas(triples))
    assert found.targets == ["p", "q"]
    assert found.observations("q")["value"].value_counts().to_dict() == {False: 10, True: 2}
    assert found.fit().predict("p", triples).sizes == {"row": 4}


def test_a_type_that_is_left_out_has_the_relations_ids():
    entities, rows = ratings()
    relation = mx.Relation(rows, BETWEEN, "liked")
    assert model(relation, {"user": entities["user"]}).same_as(
        model(relation, entities | {"movie": bare(8)})
    )
    text = mx.Relation(rows.astype({"user_id": str}), BETWEEN)
    with pytest.raises(ValueError, match="one type in all tables"):
        mx.MRGP(relations={"r": relation, "s": text})


ROWS, SIMILAR = ratings()[1], similar(np.arange(8.0)[:, None])


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({}, {"kernels": {"movie": SIMILAR.iloc[:, 1:]}}, "the same ids"),
        ({}, {"kernels": {"movie": SIMILAR.iloc[1:, 1:]}}, "no row for 0"),
        ({}, {"kernels": {"movie": 1 - SIMILAR}}, "distances"),
        ({}, {"kernels": {"movie": SIMILAR.mask(SIMILAR < 0.1)}}, "missing"),
        ({}, {"kernels": {"r": SIMILAR}}, "for an entity type"),
        ({"covariates": ["liked"]}, {}, "besides its ids and `value`"),
        ({"covariates": ["stars"], "unlisted": "false"}, {}, "list the false pairs"),
        ({"covariates": ["stars"]}, {"structure": "paper"}, 'structure="auto"'),
        ({"covariates": ["star"]}, {}, "Did you mean 'stars'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, settings, message):
    with pytest.raises(ValueError, match=message):
        model(mx.Relation(ROWS, BETWEEN, "liked", **options), **settings)
