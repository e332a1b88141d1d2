"""Content-based filtering: cosine similarity between item descriptions and a user's profile."""

import re

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from slatestream.config import Settings
from slatestream.events import Item
from slatestream.reference.base import Scorer
from slatestream.reference.data import FloatArray, Interactions, compute_recency_weights
lazy from slatestream.models.embeddings.text import TextEncoder

HASHED_DIM = 256
"""The dimension of a hashed description. One byte of a token's hash indexes one bucket."""
BUCKETS_PER_TOKEN = 4
"""The number of signed buckets per token, so that one collision does not make two tokens equal."""
WORD_WEIGHT = 0.5
"""The weight of an item's word vector, relative to its category vector."""
POPULARITY_WEIGHT = 0.01
"""The weight of log(1 + event count), which breaks ties between similar descriptions."""


class ContentEmbeddings:
    """A unit vector for each item, or zeros for an item that has no description.

    The vector is the embedding from `text_model` if that is set, and otherwise the feature hash of
    the item's categories and words.
    """

    def __init__(self, text_model: str | None) -> None:
        self._encoder = TextEncoder(text_model) if text_model else None
        self._item_events: dict[int, Item] = {}
        self._changed_items: set[int] = set()
        self._vectors = np.zeros((0, 0), np.float32)

    def update(self, item_index: int, event: Item) -> None:
        """Merge the fields that `event` sets into the description of `item_index`."""
        set_fields = {
            field: value
            for field, value in msgspec.structs.asdict(event).items()
            if value is not None
        }
        self._item_events[item_index] = msgspec.structs.replace(
            self._item_events.get(item_index, event), **set_fields
        )
        self._changed_items.add(item_index)

    def get_vectors(self, item_count: int) -> FloatArray:
        """Return the (item_count, dimension) vectors, after encoding the items that changed."""
        if item_count > len(self._vectors):
            self._vectors = np.pad(
                self._vectors, ((0, 2 * item_count - len(self._vectors)), (0, 0))
            )
        if changed_items := sorted(self._changed_items):
            encoded = self._encode_items([self._item_events[item] for item in changed_items])
            if not self._vectors.size:
                self._vectors = np.zeros((len(self._vectors), encoded.shape[1]), np.float32)
            self._vectors[changed_items] = encoded
            self._changed_items.clear()
        return self._vectors[:item_count]

    def _encode_items(self, item_events: list[Item]) -> FloatArray:
        texts = [f"{event.title or ''} {event.description or ''}".strip() for event in item_events]
        pairs = [
            (event.categories or [], text) for event, text in zip(item_events, texts, strict=True)
        ]
        if self._encoder is None:
            return np.stack([_hash_description(*pair) for pair in pairs])
        sentences = [", ".join([*categories, text]) for categories, text in pairs]
        has_description = np.array([bool(sentence) for sentence in sentences])
        return np.where(has_description[:, None], self._encoder.encode(sentences), 0)


def _hash_description(categories: list[str], text: str) -> FloatArray:
    words = re.findall(r"\w{3,}", text.casefold())
    return _normalise(_hash_tokens(categories, seed=0) + WORD_WEIGHT * _hash_tokens(words, seed=1))


def _hash_tokens(tokens: list[str], seed: int) -> FloatArray:
    vector = np.zeros(HASHED_DIM, np.float32)
    for token in set(tokens):
        for bucket in xxh3_64_intdigest(token.encode(), seed).to_bytes(8)[:BUCKETS_PER_TOKEN]:
            vector[bucket] += 1 if xxh3_64_intdigest(token.encode(), bucket) % 2 else -1
    return _normalise(vector)


def _normalise(vector: FloatArray) -> FloatArray:
    return vector / max(float(np.linalg.norm(vector)), 1e-9)


class Content(Scorer):
    """Ranks by similarity to the recency- and rating-weighted history. It needs no fitting."""

    half_life = 3.0

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.content_embeddings = ContentEmbeddings(settings.text_model)

    def _on_item(self, event: Item) -> None:
        self.content_embeddings.update(self.history.item_indices[event.item], event)

    def _scores(self, past: Interactions, time: float) -> FloatArray:
        vectors = self.content_embeddings.get_vectors(past.n_items)
        weights = compute_recency_weights(past, self.half_life) * (1 + past.get_centred_ratings())
        popularity: FloatArray = np.log1p(self.history.item_counts)
        return vectors @ _normalise(weights @ vectors[past.items]) + POPULARITY_WEIGHT * popularity
