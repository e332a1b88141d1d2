"""An item's state: 2·e / √(1 + |e|²), for weights e that `training` learns.

The bound keeps an item from winning by length alone. Its `audience_state` follows the users who
choose it, as in JODIE's mutual update.
"""

import math
from typing import NamedTuple

from slatestream.jit import Array, float32, kernel
from slatestream.models.embeddings.recurrences import DECAY_POWERS
from slatestream.models.numerics import (
    add_scaled,
    dot,
    draw_normal,
    fill_zeros,
    splitmix64,
    update_moving_average,
)
from slatestream.models.preferences import facets
from slatestream.state.dirty import edit
from slatestream.state.history import get_interaction
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import ItemEmbedding
from slatestream.state.schema.sizes import LATENT_DIM
from slatestream.state.schema.users import UserRecord


class Hyperparameters(NamedTuple):
    max_norm: float = 2.0
    initial_deviation: float = 0.05
    category_share: float = 0.5
    """Of its categories' mean state, in a new item's weights."""
    learning_rate: float = 0.18
    """Of row-wise Adagrad."""
    weight_decay: float = 0.005
    gradient_decay: float = 0.9998
    """Of Adagrad's accumulator, at each of the item's steps."""
    adagrad_epsilon: float = 1e-3
    min_audience_rate: float = 0.05
    audience_history_length: int = 6
    """The user's latest items that stand for their state in an audience."""
    min_category_rate: float = 0.002
    """Of the moving average of a category's item states."""


PARAMS = Hyperparameters()


@kernel
def initialize_state(state: ModelState, row: int) -> None:
    """Give an unchosen item the mean state of its categories and facets, plus noise."""
    item, embedding = state.items[row], edit(state.item_embeddings[row])
    seed = splitmix64(state.settings.seed, row)
    for index in range(LATENT_DIM):
        embedding.vector[index] = PARAMS.initial_deviation * draw_normal(seed, index)
    for category in item.categories[: item.category_count]:
        share = PARAMS.category_share / item.category_count
        add_scaled(embedding.vector, share, state.categories[category].mean_state, LATENT_DIM)
    facets.add_mean_state(state, row, embedding.vector)
    embedding.squared_gradient = 0
    _bound_weights(embedding)


@kernel
def apply_gradient(embedding: ItemEmbedding, gradient: Array[float]) -> None:
    """Apply a gradient by the state to the weights behind it, and leave `gradient` zero."""
    vector, scale = embedding.vector, embedding.weight_scale
    radial = dot(gradient, vector, LATENT_DIM) / PARAMS.max_norm**2
    update_moving_average(gradient, 1 / scale, -radial / scale, vector, LATENT_DIM)
    mean_square = dot(gradient, gradient, LATENT_DIM) / LATENT_DIM
    embedding.squared_gradient = PARAMS.gradient_decay * embedding.squared_gradient + mean_square
    rate = PARAMS.learning_rate / math.sqrt(embedding.squared_gradient + PARAMS.adagrad_epsilon)
    decay_factor = scale * (1 - rate * PARAMS.weight_decay)
    update_moving_average(vector, decay_factor, -rate, gradient, LATENT_DIM)
    _bound_weights(embedding)
    fill_zeros(gradient, LATENT_DIM)


@kernel
def update_audience(state: ModelState, user: UserRecord, row: int, weight: float) -> None:
    """Move an item's audience toward its chooser's state, and its categories toward the item."""
    item, embeddings = edit(state.items[row]), state.item_embeddings
    rate = min(weight, 1.0) * max(1 / (1 + item.weighted_count), PARAMS.min_audience_rate)
    decay_factor = 1 - rate
    for steps_back in range(min(user.interaction_count, PARAMS.audience_history_length)):
        interaction = get_interaction(user, steps_back)
        other = embeddings[interaction.item]
        share = (
            rate * DECAY_POWERS[1, steps_back] * min(interaction.feedback_weight, 1) / other.norm
        )
        update_moving_average(item.audience_state, decay_factor, share, other.vector, LATENT_DIM)
        decay_factor = 1.0
    for category_row in item.categories[: item.category_count]:
        category = edit(state.categories[category_row])
        rate = max(1 / (1 + category.click_weight), PARAMS.min_category_rate)
        update_moving_average(
            category.mean_state, 1 - rate, rate, embeddings[row].vector, LATENT_DIM
        )


@kernel
def _bound_weights(embedding: ItemEmbedding) -> None:
    """Turn the weights e that stand in `embedding.vector` into the item's state."""
    squared_norm = dot(embedding.vector, embedding.vector, LATENT_DIM)
    embedding.weight_scale = math.sqrt(1 + squared_norm) / PARAMS.max_norm
    embedding.norm = math.sqrt(squared_norm) / embedding.weight_scale + 1e-9
    scale = float32(1) / embedding.weight_scale
    for index in range(LATENT_DIM):
        embedding.vector[index] *= scale
