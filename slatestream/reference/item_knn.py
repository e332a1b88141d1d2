"""Item-based nearest neighbours (Deshpande and Karypis, TOIS 2004).

sim(j, i)   = |U_j & U_i| / (sqrt(|U_j| |U_i|) + shrinkage), where U_i is the set of i's users
score(u, i) = the sum of sim(j, i) over the user's items j that have i as a neighbour
"""

import numpy as np
from scipy import sparse

from slatestream.config import Settings
from slatestream.reference.base import Refitted
from slatestream.reference.data import FloatArray, Interactions, SparseMatrix

MAX_BLOCK_ELEMENTS = 2**22
"""The dense item similarity matrix is computed in row blocks of at most this many elements."""


def compute_similarities(
    user_items: SparseMatrix, neighbours: int = 100, shrinkage: float = 10
) -> SparseMatrix:
    """Return the (n_items, n_items) shrunk cosine matrix, with `neighbours` entries per row.

    Each row keeps its largest entries. An item is its own nearest neighbour.
    """
    item_users = user_items.T.tocsr()
    norms = np.sqrt(user_items.sum(axis=0))
    item_count = user_items.shape[1]
    neighbour_count = min(neighbours, item_count)
    block_row_count = max(MAX_BLOCK_ELEMENTS // item_count, 1)
    columns, values = [], []
    for start in range(0, item_count, block_row_count):
        rows = slice(start, start + block_row_count)
        block = (item_users[rows] @ user_items).toarray() / (
            np.outer(norms[rows], norms) + shrinkage + 1e-9
        )
        columns.append(np.argpartition(-block, neighbour_count - 1)[:, :neighbour_count].copy())
        values.append(np.take_along_axis(block, columns[-1], axis=1))
    entries = np.concatenate(values).ravel(), np.concatenate(columns).ravel()
    return sparse.csr_array(
        (*entries, np.arange(item_count + 1) * neighbour_count), (item_count, item_count)
    )


class ItemKNN(Refitted):
    """Item kNN with `neighbours` per item. `shrinkage` damps similarities with low support."""

    half_life = 3.0

    def __init__(self, settings: Settings, *, neighbours: int = 100, shrinkage: float = 10) -> None:
        super().__init__(settings)
        self.neighbours, self.shrinkage = neighbours, shrinkage

    def _fit(self, data: Interactions) -> None:
        self._similarities = compute_similarities(data.matrix(), self.neighbours, self.shrinkage)

    def _scores(self, past: Interactions, time: float) -> FloatArray:
        profile = self._profile(past)
        seen_items = np.flatnonzero(profile)
        scores: FloatArray = profile[seen_items] @ self._similarities[seen_items]
        return np.where(scores > 0, scores, -np.inf)
