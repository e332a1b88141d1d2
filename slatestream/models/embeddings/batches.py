"""Queues training examples, builds their batches, and applies the items' gradients.

A batch is the examples since the last step, and some earlier ones again. Its columns are the
examples' own targets and a uniform sample of items, with the log-Q correction.
"""

import math
from typing import Annotated, NamedTuple

from slatestream.jit import Array, Float32, Matrix, Record, Struct, entry, kernel, uint32
from slatestream.models.actions import Action
from slatestream.models.embeddings import item_states, recurrences
from slatestream.models.embeddings.projection import LONG_TERM
from slatestream.models.numerics import add_scaled, draw_uniform, splitmix64
from slatestream.models.statistics import repeats, sessions, trends
from slatestream.state import hash_map, watermark
from slatestream.state.dirty import edit
from slatestream.state.model_state import LEARNED_REPEATS, ModelState
from slatestream.state.schema.sizes import (
    CONTEXT_DIM,
    EMBEDDING_DIM,
    EXAMPLE_CAPACITY,
    LATENT_DIM,
    MAX_HISTORY_LENGTH,
    RECURRENCE_COUNT,
)
from slatestream.state.workspace import (
    ItemPositions,
    allocate,
    clear_positions,
    create_item_positions,
    get_position,
    set_position,
)

_MAX_ROWS, _MAX_COLUMNS = 1024, 1280
_MAX_ITEMS = _MAX_COLUMNS + _MAX_ROWS * MAX_HISTORY_LENGTH
_MASKED_LOGIT = -1e4


class Hyperparameters(NamedTuple):
    epoch_count: float = 1.5
    """Passes over each interaction, on average, at an `effort` of 1."""
    basket_share: float = 0.7
    """Of the items of one instant, the share that is predicted from the history before it.

    The rest are predicted from the earlier items of that instant, which shows what goes together.
    """
    session_start_weight: float = 2.0
    """Of a returning user's first interactions, which are few and decide the home page."""
    batch_size: int = 360
    initial_batch_size: int = 32
    """Batches grow from this, so that a new model learns at once."""
    examples_per_growth: float = 16.0
    """Batches grow by one for each so many examples."""
    max_wait: float = 12 * watermark.HOUR
    """Event time after which a partial batch is trained, at an `effort` of 1."""
    uniform_sample_count: int = 64
    max_masked_capacity: int = 4096
    """A larger map of seen items, such as a bot's, is not masked: it is too slow to read."""


PARAMS = Hyperparameters()


class HistoryWeights(Record):
    by_recurrence: Annotated[Matrix[Float32], RECURRENCE_COUNT, MAX_HISTORY_LENGTH]


class Batch(Struct):
    """The trainer's own buffers. A row is an example, and a column is a competing item."""

    example_rows: Array[int]
    labels: Array[int]
    """The column of each row's target."""
    recurrent_states: Matrix[Float32]
    contexts: Matrix[Float32]
    items: Array[int]
    """The columns' items, and then the other items of the histories."""
    item_positions: ItemPositions
    column_embeddings: Matrix[Float32]
    logit_offsets: Array[Float32]
    """Shape (`row_count`, `column_count`), flat."""
    item_gradients: Matrix[Float32]
    corrections: Annotated[Array[Float32], _MAX_COLUMNS]
    history_weights: Array[HistoryWeights]
    row_count: int
    column_count: int
    has_context: bool


def create_batch(item_capacity: int) -> Batch:
    def allocate_matrix(row_count: int, width: int) -> object:
        return allocate(Float32, row_count * width).reshape(row_count, width)

    return Batch(
        example_rows=allocate(int, _MAX_ROWS),
        labels=allocate(int, _MAX_ROWS),
        recurrent_states=allocate_matrix(_MAX_ROWS, RECURRENCE_COUNT * LATENT_DIM),
        contexts=allocate_matrix(_MAX_ROWS, CONTEXT_DIM),
        items=allocate(int, _MAX_ITEMS),
        item_positions=create_item_positions(item_capacity),
        column_embeddings=allocate_matrix(_MAX_COLUMNS, EMBEDDING_DIM),
        logit_offsets=allocate(Float32, _MAX_ROWS * _MAX_COLUMNS),
        history_weights=allocate(HistoryWeights, _MAX_ROWS),
        item_gradients=allocate_matrix(_MAX_ITEMS, LATENT_DIM),
    )


@kernel
def queue_example(state: ModelState, action: Action, weight: float) -> None:
    """Queue the user's history with the item that followed it, as often as `effort` allows."""
    totals, user_row, time = state.totals, action.user, action.time
    totals.example_credit += min(PARAMS.epoch_count * state.settings.effort, 1)
    if totals.example_credit < 1:
        return
    totals.example_credit -= 1
    if totals.example_count == totals.trained_example_count:
        trusted_time = watermark.get_trusted_time(totals.watermark, time)
        totals.oldest_untrained_at = max(trusted_time, totals.watermark.time)
    user, row = state.users[user_row], totals.example_count % EXAMPLE_CAPACITY
    first = state.examples[(user.instant_sequence - 1) % EXAMPLE_CAPACITY]
    is_in_basket = first.user == user_row and first.time == time and user.instant_sequence > 0
    is_set_member = draw_uniform(state.settings.seed, totals.example_count) < PARAMS.basket_share
    if is_in_basket and is_set_member and first.interaction_count:
        state.examples[row] = first
    else:
        recurrences.load_history(user, time, 0, state.examples[row])
    if not is_in_basket:
        user.instant_sequence = totals.example_count + 1
    example = edit(state.examples[row])
    if sessions.is_between_sessions(example) and example.interaction_count:
        weight *= PARAMS.session_start_weight
    example.time, example.user, example.target, example.weight = time, user_row, action.item, weight
    for index, slot in enumerate(action.context_slots):
        example.context_slots[index] = slot
    totals.example_count += 1


@kernel
def is_step_due(state: ModelState, trusted_time: float) -> bool:
    totals, effort = state.totals, state.settings.effort
    untrained_count = totals.example_count - totals.trained_example_count
    batch_size = min(
        PARAMS.batch_size / max(PARAMS.epoch_count * effort, 1),
        PARAMS.initial_batch_size + totals.example_count / PARAMS.examples_per_growth,
    )
    wait = abs(max(trusted_time, totals.watermark.time) - totals.oldest_untrained_at)
    return untrained_count >= batch_size or (
        untrained_count > 0 and wait > PARAMS.max_wait / effort
    )


@entry
def sample_batch(state: ModelState, batch: Batch) -> None:
    """Choose the batch's examples and columns."""
    totals = state.totals
    seed = splitmix64(~state.settings.seed, totals.training_step_count)
    untrained_count = totals.example_count - totals.trained_example_count
    replay_factor = max(PARAMS.epoch_count * state.settings.effort, 1)
    batch.row_count, batch.column_count = min(int(untrained_count * replay_factor), _MAX_ROWS), 0
    clear_positions(batch.item_positions)
    for row in range(batch.row_count):
        steps_back = row
        if row >= untrained_count:
            stored_count = min(totals.example_count, EXAMPLE_CAPACITY)
            steps_back = splitmix64(seed, row) % stored_count
        batch.example_rows[row] = (totals.example_count - 1 - steps_back) % EXAMPLE_CAPACITY
        target = state.examples[batch.example_rows[row]].target
        batch.column_count = _list_item(batch, target, batch.column_count)
        batch.labels[row] = get_position(batch.item_positions, target)
    for draw in range(PARAMS.uniform_sample_count):
        item = splitmix64(seed, batch.row_count + draw) % totals.item_count
        batch.column_count = _list_item(batch, item, batch.column_count)


@entry
def fill_batch(state: ModelState, batch: Batch) -> None:
    """Write the network's inputs, the columns' embeddings and the logits' offsets."""
    totals, column_count, corrections = state.totals, batch.column_count, batch.corrections
    season = trends.PARAMS.horizons[trends.SEASON]
    draws_per_count = batch.row_count / (season * (1 - math.exp(-totals.activity / season)) + 1e-9)
    uniform_draws = PARAMS.uniform_sample_count / totals.item_count
    for column in range(column_count):
        item = batch.items[column]
        for index in range(EMBEDDING_DIM):
            batch.column_embeddings[column, index] = state.item_embeddings[item].vector[index]
        draws = draws_per_count * trends.get_decayed_count(state.items[item], totals, trends.SEASON)
        corrections[column] = -math.log(1 - math.exp(-draws - uniform_draws))
    allows_repeats = repeats.are_allowed(state, LEARNED_REPEATS)
    slots, epoch = batch.item_positions.slots, batch.item_positions.epoch
    batch.has_context = False
    for row in range(batch.row_count):
        example = state.examples[batch.example_rows[row]]
        batch.has_context |= example.context_slots[0] != 0
        recurrences.unroll_history(
            state.item_embeddings,
            example,
            batch.history_weights[row].by_recurrence,
            batch.recurrent_states[row],
            batch.contexts[row],
        )
        offsets = batch.logit_offsets[row * column_count :]
        for column in range(column_count):
            offsets[column] = corrections[column]
        segment = state.users[example.user].seen_items
        if not allows_repeats and segment.capacity <= PARAMS.max_masked_capacity:
            for seen in hash_map.get_slots(state.seen_items, segment):
                slot = slots[uint32(seen.key)]
                if (slot.epoch == epoch) & (seen.interaction_index < example.interaction_count):
                    offsets[slot.position] = _MASKED_LOGIT
        label = get_position(batch.item_positions, example.target)
        offsets[label] = corrections[label]


@entry
def apply_gradients(
    state: ModelState, batch: Batch, by_recurrent_state: Matrix[float], by_column: Matrix[float]
) -> None:
    """Carry torch's gradients back through the recurrences to the item states, and apply them."""
    gradients, item_count = batch.item_gradients, batch.column_count
    for column in range(batch.column_count):
        add_scaled(gradients[column], 1.0, by_column[column], LATENT_DIM)
    for row in range(batch.row_count):
        example = state.examples[batch.example_rows[row]]
        weights = batch.history_weights[row].by_recurrence
        for index in range(MAX_HISTORY_LENGTH):
            if example.feedback_weights[index] == 0:
                continue
            item_count = _list_item(batch, example.items[index], item_count)
            gradient = gradients[get_position(batch.item_positions, example.items[index])]
            for recurrence in range(LONG_TERM):
                if weights[recurrence, index]:
                    upstream = by_recurrent_state[row][recurrence * LATENT_DIM :]
                    add_scaled(gradient, weights[recurrence, index], upstream, LATENT_DIM)
    for position in range(item_count):
        embedding = edit(state.item_embeddings[batch.items[position]])
        item_states.apply_gradient(embedding, gradients[position])
    state.totals.trained_example_count = state.totals.example_count
    state.totals.training_step_count += 1


@kernel
def _list_item(batch: Batch, item: int, item_count: int) -> int:
    """Append an item to `batch.items` unless it is there, and return the new count."""
    if get_position(batch.item_positions, item) >= 0:
        return item_count
    batch.items[item_count] = item
    set_position(batch.item_positions, item, item_count)
    return item_count + 1
