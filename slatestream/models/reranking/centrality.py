"""PRIN's eight item priors (Landin et al., ECIR 2019): centralities on the user-item graph.

Each is smoothed so that an item with no edges keeps a small positive probability, and each
takes a bounded number of passes over the edges.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from slatestream.config import Prior

type Graph = sparse.csr_array[np.float64]
type Vector = NDArray[np.float64]

DAMPING = 0.85
KATZ_ATTENUATION = 0.85  # as a share of the largest value at which the series converges
PIVOT_COUNT = 32
MAX_PASSES = 200
TOLERANCE = 1e-9


def compute_log_prior(name: Prior, graph: Graph) -> Vector:
    """Return log p(i) for each column of a binary users x items matrix. All are finite."""
    items = graph.shape[1]
    if not graph.count_nonzero():
        return np.full(items, -np.log(max(items, 1)))
    centrality = _CENTRALITIES[name](graph.astype(np.float64, copy=False))
    return np.log(centrality / centrality.sum())


def _compute_uniform(graph: Graph) -> Vector:
    return np.ones(graph.shape[1])


def _compute_indegree(graph: Graph) -> Vector:
    return 1 + graph.sum(axis=0)


def _compute_complement(graph: Graph) -> Vector:
    """Indegree in the complement graph: the users who did not choose the item."""
    return 1 + graph.shape[0] - graph.sum(axis=0)


def _compute_pagerank(graph: Graph) -> Vector:
    """x = d A D^-1 x + 1, which is proportional to PageRank with uniform restarts."""
    degree = np.maximum(_sum_neighbors(graph, np.ones(sum(graph.shape))), 1)
    rank = _find_fixed_point(lambda x: DAMPING * _sum_neighbors(graph, x / degree) + 1, len(degree))
    return rank[graph.shape[0] :]


def _compute_katz(graph: Graph) -> Vector:
    """x = a A x + 1: the walks that end at an item, discounted by their length."""
    principal = _find_principal_vector(graph)
    attenuation = KATZ_ATTENUATION / np.linalg.norm(_sum_smoothed_neighbors(graph, principal))
    walks = _find_fixed_point(lambda x: attenuation * _sum_neighbors(graph, x) + 1, len(principal))
    return walks[graph.shape[0] :]


def _compute_eigenvector(graph: Graph) -> Vector:
    return _find_principal_vector(graph)[graph.shape[0] :]


def _compute_hits(graph: Graph) -> Vector:
    """Authority, with users as hubs. Each item gains one edge, spread over all users.

    On a bipartite graph this differs from eigenvector centrality in its smoothing alone.
    """
    users, items = graph.shape

    def step(authority: Vector) -> Vector:
        hub = graph @ authority + authority.sum() / users
        return _normalize(graph.T @ hub + hub.mean())

    return _find_fixed_point(step, items)


def _compute_closeness(graph: Graph) -> Vector:
    """Closeness, scaled by the share of nodes reached (Wasserman and Faust).

    It is approximate beyond `PIVOT_COUNT` nodes: distances are measured to a fixed sample of them.
    """
    users, nodes = graph.shape[0], sum(graph.shape)
    pivots = np.random.default_rng(0).choice(nodes, min(PIVOT_COUNT, nodes), replace=False)
    undirected = sparse.block_array([[None, graph], [graph.T, None]], format="csr")
    undirected.eliminate_zeros()
    distance = csgraph.dijkstra(undirected, indices=pivots, unweighted=True)[:, users:]
    reachable = np.isfinite(distance) & (distance > 0)
    reached, others = reachable.sum(axis=0), (distance > 0).sum(axis=0)
    closeness: Vector = reached**2 / (others * distance.sum(axis=0, where=reachable).clip(min=1))
    return np.maximum(closeness, 1 / nodes**2)


def _sum_neighbors(graph: Graph, x: Vector) -> Vector:
    """Return A x for the undirected graph, whose nodes are the users and then the items."""
    users = graph.shape[0]
    return np.concatenate([graph @ x[users:], graph.T @ x[:users]])


def _sum_smoothed_neighbors(graph: Graph, x: Vector) -> Vector:
    """Return the same in a connected graph: each node gains one edge, spread over all nodes."""
    return _sum_neighbors(graph, x) + x.mean()


def _find_principal_vector(graph: Graph) -> Vector:
    # Plain power iteration oscillates between the two sides; averaging damps that.
    return _find_fixed_point(
        lambda x: _normalize(_normalize(x) + _normalize(_sum_smoothed_neighbors(graph, x))),
        sum(graph.shape),
    )


def _normalize(x: Vector) -> Vector:
    return x / np.linalg.norm(x)


def _find_fixed_point(step: Callable[[Vector], Vector], size: int) -> Vector:
    x = np.ones(size)
    for _ in range(MAX_PASSES):
        x, previous = step(x), x
        if np.abs(x - previous).sum() <= TOLERANCE * x.sum():
            break
    return x


_CENTRALITIES: dict[Prior, Callable[[Graph], Vector]] = {
    "indegree": _compute_indegree,
    "pagerank": _compute_pagerank,
    "katz": _compute_katz,
    "eigenvector": _compute_eigenvector,
    "hits": _compute_hits,
    "closeness": _compute_closeness,
    "uniform": _compute_uniform,
    "complement": _compute_complement,
}
