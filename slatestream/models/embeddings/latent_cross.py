"""How a context, such as the device or the store, changes a query (Beutel et al., WSDM 2018).

    q' = (1 + Σ w_c) ⊙ q + Σ b_c

The sums run over the context's values. w_c is the paper's latent cross, which lets a context weigh
a user's tastes; b_c lets it favor items for everyone. Both start at 0, and have row-wise Adagrad.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import xxhash

from slatestream.jit import Array, Matrix, entry, float32, kernel
from slatestream.models.numerics import dot, update_moving_average
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.common import ContextSlots
from slatestream.state.schema.sizes import CONTEXT_SLOT_COUNT, EMBEDDING_DIM
from slatestream.state.user_context import UserQuery


class Hyperparameters(NamedTuple):
    learning_rates: tuple[float, float] = (0.05, 0.1)
    """Of w_c and of b_c."""
    gradient_decay: float = 0.9999
    epsilon: float = 0.2
    """Added to the squared gradients, so that a rare value of a context stays near 0."""
    weight_decay: float = 0.001


PARAMS = Hyperparameters()


def compute_slots(context: Mapping[str, str]) -> list[int]:
    """Return the rows in `contexts` of a context's values. Their text is not stored."""
    digests = (xxhash.xxh3_64_intdigest(ascii(pair).encode()) for pair in context.items())
    return sorted(digest % (CONTEXT_SLOT_COUNT - 1) + 1 for digest in digests)


@kernel
def apply_context(state: ModelState, slots: ContextSlots, query: UserQuery) -> None:
    _compute_shift(state, slots, query.vector[:], query.context_shift[:])
    for index in range(EMBEDDING_DIM):
        query.vector[index] += query.context_shift[index]


@entry
def compute_shifts(
    state: ModelState, example_rows: Array[int], queries: Matrix[float], shifts: Matrix[float]
) -> None:
    """Write q' - q for each example of a batch."""
    for row, example_row in enumerate(example_rows):
        _compute_shift(state, state.examples[example_row].context_slots, queries[row], shifts[row])


@entry
def apply_gradients(
    state: ModelState, example_rows: Array[int], queries: Matrix[float], gradients: Matrix[float]
) -> None:
    """Train the contexts' weights, and turn `gradients` by q' into those by q.

    It overwrites `queries`.
    """
    for row, example_row in enumerate(example_rows):
        slots, by_gate, by_bias = (
            state.examples[example_row].context_slots,
            queries[row],
            gradients[row],
        )
        for index in range(EMBEDDING_DIM):
            by_gate[index] *= by_bias[index]
        for slot in slots:
            if slot:
                weights = edit(state.contexts[slot])
                _take_step(weights.gates[:], weights.squared_gradients, 0, by_gate)
                _take_step(weights.biases[:], weights.squared_gradients, 1, by_bias)
        for index in range(EMBEDDING_DIM if slots[0] else 0):
            gate = float32(1)
            for slot in slots:
                gate += state.contexts[slot].gates[index]
            by_bias[index] *= gate


@kernel
def _compute_shift(
    state: ModelState, slots: ContextSlots, query: Array[float], shift: Array[float]
) -> None:
    for index in range(EMBEDDING_DIM):
        shift[index] = 0
    for slot in slots:
        weights = state.contexts[slot]
        for index in range(EMBEDDING_DIM if slot else 0):
            shift[index] += weights.gates[index] * query[index] + weights.biases[index]


@kernel
def _take_step(
    weights: Array[float], squared_gradients: Array[float], part: int, gradient: Array[float]
) -> None:
    mean_square = dot(gradient, gradient, EMBEDDING_DIM) / EMBEDDING_DIM
    squared_gradients[part] = PARAMS.gradient_decay * squared_gradients[part] + mean_square
    rate = PARAMS.learning_rates[part] / math.sqrt(squared_gradients[part] + PARAMS.epsilon)
    update_moving_average(weights, 1 - rate * PARAMS.weight_decay, -rate, gradient, EMBEDDING_DIM)
