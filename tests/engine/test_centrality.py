"""The item priors agree with networkx and dense NumPy, and are finite on any graph."""

from typing import get_args

import networkx as nx
import numpy as np
import pytest
from scipy import sparse, stats

from slatestream.config import Prior
from slatestream.models.reranking import centrality
from slatestream.models.reranking.centrality import compute_log_prior

USER_COUNT, ITEM_COUNT = 14, 11
every_prior = pytest.mark.parametrize("name", get_args(Prior))


@pytest.fixture(params=range(4))
def edges(request):
    """A small graph with an isolated user and an isolated item."""
    dense = np.random.default_rng(request.param).random((USER_COUNT, ITEM_COUNT)) < 0.3
    dense[0] = dense[:, 0] = False
    return dense.astype(float)


def to_networkx(edges):
    return nx.bipartite.from_biadjacency_matrix(sparse.csr_array(edges))


def get_item_values(by_node, users=USER_COUNT):
    return np.array([by_node[node] for node in range(users, len(by_node))])


def compute_smoothed_spectrum(edges):
    return np.linalg.eigh(nx.to_numpy_array(to_networkx(edges)) + 1 / (USER_COUNT + ITEM_COUNT))


def assert_proportional(name, edges, expected):
    found = np.exp(compute_log_prior(name, sparse.csr_array(edges)))
    np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-5)


def test_degree_priors(edges):
    assert_proportional("uniform", edges, np.ones(ITEM_COUNT))
    assert_proportional("indegree", edges, 1 + edges.sum(axis=0))
    assert_proportional("complement", edges, 1 + (1 - edges).sum(axis=0))


def test_pagerank(edges):
    expected = nx.pagerank(to_networkx(edges), tol=1e-12, max_iter=1000)
    assert_proportional("pagerank", edges, get_item_values(expected))


def test_katz(edges):
    alpha = centrality.KATZ_ATTENUATION / compute_smoothed_spectrum(edges).eigenvalues[-1]
    expected = nx.katz_centrality_numpy(to_networkx(edges), alpha)
    assert_proportional("katz", edges, get_item_values(expected))


def test_eigenvector(edges):
    assert_proportional(
        "eigenvector", edges, compute_smoothed_spectrum(edges).eigenvectors[USER_COUNT:, -1]
    )


def test_hits(edges):
    assert_proportional("hits", edges, np.linalg.svd(edges + 1 / USER_COUNT).Vh[0])


def test_closeness_is_exact_on_a_small_graph(edges):
    expected = get_item_values(nx.closeness_centrality(to_networkx(edges)))
    assert_proportional(
        "closeness", edges, np.maximum(expected, 1 / (USER_COUNT + ITEM_COUNT) ** 2)
    )


def test_closeness_from_pivots_follows_the_exact_order():
    edges = np.random.default_rng(0).random((150, 60)) < 0.6 / np.arange(1, 61) ** 0.7
    exact = get_item_values(nx.closeness_centrality(to_networkx(edges)), users=150)
    assert (
        stats.spearmanr(compute_log_prior("closeness", sparse.csr_array(edges)), exact).statistic
        > 0.8
    )


@every_prior
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize(
    "dense",
    [
        np.zeros((0, 3)),
        np.zeros((4, 3)),
        np.ones((1, 1)),
        np.ones((200, 2)),
        np.eye(50),
        np.eye(300) + np.eye(300, k=1),
        np.pad(np.ones((1, 1)), (0, 500)),
    ],
    ids=["no users", "no edges", "one edge", "complete", "pairs", "path", "nearly empty"],
)
def test_any_graph_gives_the_same_finite_distribution_twice(name, dense, dtype):
    graph = sparse.csr_array(dense.astype(dtype))
    prior = compute_log_prior(name, graph)
    assert prior.shape == (dense.shape[1],)
    assert np.isfinite(prior).all()
    assert np.exp(prior).sum() == pytest.approx(1)
    np.testing.assert_array_equal(prior, compute_log_prior(name, graph))


@every_prior
def test_no_items(name):
    assert compute_log_prior(name, sparse.csr_array((3, 0))).shape == (0,)
