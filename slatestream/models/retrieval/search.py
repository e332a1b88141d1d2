"""Approximate search for the best item embeddings of a large catalogue, through faiss.

Each value of an embedding is cut to four bits on a fixed scale, and faiss scans those codes with
its SIMD kernel. Nothing is trained, so the index is only a copy of what the state holds, and
replicas and reloads find the same items. What it finds is scored again exactly.
"""

from typing import Any, NamedTuple

import numpy as np
lazy import faiss

from slatestream.jit import RawArray, as_numpy, kernel
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.rules import CompiledRules
from slatestream.state.schema.items import ItemEmbedding
from slatestream.state.schema.sizes import EMBEDDING_DIM, LATENT_DIM
from slatestream.state.tables import StateTables

MAX_EXHAUSTIVE_ITEMS = 32_768
"""A catalogue up to this size is scanned whole."""
_MAX_UNSEARCHED_ITEMS = 4096  # if no more pass a filter, scoring them all is faster
_LEVEL_COUNT = 16


class Hyperparameters(NamedTuple):
    result_count: int = 512
    """Items that a search returns, besides twice the slate's size."""
    state_bound: float = 0.6
    """The quantizer's range for each value of the state, on either side of 0."""
    trait_lows: tuple[float, ...] = (0, 0, 0, 0, 0, 0, 0, -1)
    """Its range for the traits of an item outside the head: five counts, two ages, the rating."""
    trait_highs: tuple[float, ...] = (0.4, 0.8, 1.5, 3, 4.5, 1, 2.5, 1)


PARAMS = Hyperparameters()
_LOWS = np.array([-PARAMS.state_bound] * LATENT_DIM + [*PARAMS.trait_lows], np.float32)
_HIGHS = np.array([PARAMS.state_bound] * LATENT_DIM + [*PARAMS.trait_highs], np.float32)
_STEPS = (_HIGHS - _LOWS) / (_LEVEL_COUNT - 1)


@kernel
def encode_item(state: ModelState, row: int) -> None:
    """Bring an item's code up to date with its embedding."""
    embedding = edit(state.item_embeddings[row])
    for byte in range(EMBEDDING_DIM // 2):
        code = _quantize(embedding, 2 * byte) + _LEVEL_COUNT * _quantize(embedding, 2 * byte + 1)
        state.is_index_stale[row] |= code != embedding.code[byte]
        embedding.code[byte] = code
    state.totals.encoding_count += 1


@kernel
def _quantize(embedding: ItemEmbedding, index: int) -> int:
    level = (embedding.vector[index] - _LOWS[index]) / _STEPS[index] + 0.5
    return int(min(max(level, 0), _LEVEL_COUNT - 1))


class SearchIndex:
    def __init__(self, tables: StateTables) -> None:
        self._tables, self._encoding_count = tables, -1
        self._index: Any = None

    @property
    def is_used(self) -> bool:
        return self._tables.items.size > MAX_EXHAUSTIVE_ITEMS

    def copy_changed_codes(self) -> None:
        tables, size = self._tables, self._tables.items.size
        if not self.is_used or self._encoding_count == tables.totals["encoding_count"]:
            return
        self._encoding_count = tables.totals["encoding_count"]
        index = self._index = self._index or _create_index()
        packer, old_byte_count = index.get_CodePacker(), index.codes.size()
        block_width = packer.nvec
        block_count = -(-size // block_width)
        index.codes.resize(block_count * packer.block_size)
        packed = faiss.rev_swig_ptr(index.codes.data(), index.codes.size())
        packed[old_byte_count:] = 0
        index.ntotal, index.ntotal2 = size, block_count * block_width
        rows = np.flatnonzero(tables.items.is_index_stale.rows[:size])
        blocks = packed.reshape(block_count, 1, -1)
        for row, code in zip(rows.tolist(), tables.item_embeddings.rows["code"][rows], strict=True):
            packer.pack_1(code, row % block_width, blocks[row // block_width])
        tables.items.is_index_stale.rows[rows] = False

    def find_items(self, query_vector: RawArray, k: int, rules: CompiledRules) -> RawArray:
        """Return the rows of the allowed items, and of boosted ones, that score best."""
        mask, log_boosts = (
            as_numpy(rules.is_allowed) if len(rules.is_allowed) else None,
            as_numpy(rules.log_boosts),
        )
        found = [self._search(query_vector, k, mask), as_numpy(rules.pins)["item"]]
        if len(log_boosts):
            for is_boosted in _list_boosted_masks(log_boosts):
                allowed = is_boosted if mask is None else is_boosted & mask
                found.append(self._search(query_vector, k, allowed))
        return np.concatenate(found)

    def _search(self, query_vector: RawArray, k: int, mask: RawArray | None) -> RawArray:
        parameters = None
        if mask is not None:
            if np.count_nonzero(mask) <= _MAX_UNSEARCHED_ITEMS:
                return np.flatnonzero(mask[: self._tables.items.size]).astype(np.int32)
            bitmap, parameters = np.packbits(mask, bitorder="little"), faiss.SearchParameters()
            selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
            parameters.sel = selector
        count = PARAMS.result_count + 2 * k
        rows = self._index.search(query_vector[None], count, params=parameters)[1][0]
        found: RawArray = rows[rows >= 0].astype(np.int32)
        return found


def _list_boosted_masks(log_boosts: RawArray) -> list[RawArray]:
    """Return the items boosted above the mean and, if they are fewer, those boosted most."""
    mean = log_boosts.mean()
    above_mean, highest = log_boosts > mean, log_boosts > (mean + log_boosts.max()) / 2
    return [above_mean] if np.array_equal(above_mean, highest) else [above_mean, highest]


def _create_index() -> Any:
    index = faiss.IndexPQFastScan(EMBEDDING_DIM, EMBEDDING_DIM, 4, faiss.METRIC_INNER_PRODUCT)
    levels = _LOWS[:, None] + _STEPS[:, None] * np.arange(_LEVEL_COUNT, dtype=np.float32)
    faiss.copy_array_to_vector(levels.ravel(), index.pq.centroids)
    index.is_trained = True
    return index
