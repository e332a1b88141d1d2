"""The compiled halves of a training step against torch's autograd."""

import numpy as np
import pytest
import torch

from slatestream.models.embeddings import batches, item_states, projection, training
from slatestream.state.schema.sizes import LATENT_DIM, MAX_HISTORY_LENGTH, RECURRENCE_COUNT
from tests.engine.support import (
    assign_times,
    build_recommender,
    get_tables,
    get_workspace,
    make_click,
    make_clustered_events,
    make_item,
    wrap_kernel,
)


def test_numba_serves_the_query_that_torch_trains():
    recommender = build_recommender(make_clustered_events())
    recommender.recommend("u5")
    query = get_workspace(recommender).context.query
    states, context = (torch.tensor(query[name][None]) for name in ("recurrent_states", "context"))
    parameters = torch.tensor(get_tables(recommender).network.rows["parameters"][0])
    expected = projection.project(states, context, projection.split_layers(parameters))
    assert query["vector"] == pytest.approx(expected[0].numpy(), abs=1e-4)


def test_the_state_is_a_recurrence_over_item_states():
    events, names = make_clustered_events(), ["a1", "b2", "c3", "d4"]
    recommender = build_recommender(
        assign_times(events + [make_click("me", name) for name in names])
    )
    recommender.recommend("me")
    tables, state = get_tables(recommender), np.zeros(LATENT_DIM)
    for name in names:
        row = tables.items.rows_by_id[name]
        state = 0.85 * state + tables.item_embeddings.rows["vector"][row, :LATENT_DIM]
    length = np.linalg.norm(0.85 ** np.arange(4))
    states = get_workspace(recommender).context.query["recurrent_states"]
    found = states.reshape(RECURRENCE_COUNT, LATENT_DIM)[projection.MEDIUM]
    assert found == pytest.approx(state / length, abs=1e-5)


def test_old_events_are_folded_into_the_long_term_state():
    events = make_clustered_events(size=MAX_HISTORY_LENGTH + 8)
    events += [
        make_click("me", f"{cluster}{n}") for cluster in "ab" for n in range(MAX_HISTORY_LENGTH)
    ]
    recommender = build_recommender(assign_times(events))
    users = get_tables(recommender).users
    long_term_state = users.rows["long_term_state"][users.rows_by_id["me"]]
    own, *others = recommender.vectors(["a0", "b0", "c0", "d0"]) @ long_term_state
    assert own > max(others)


def test_the_softmax_gradients_are_autograds():
    torch.manual_seed(0)
    queries, keys = torch.randn(5, 4, requires_grad=True), torch.randn(7, 4, requires_grad=True)
    offsets, labels, weights = torch.randn(5, 7), torch.randint(7, (5,)), torch.rand(5)
    losses = torch.nn.functional.cross_entropy(queries @ keys.T + offsets, labels, reduction="none")
    expected = torch.autograd.grad(losses @ weights, [queries, keys])
    found = training.compute_softmax_gradients(
        queries.detach(), keys.detach(), offsets, labels, weights
    )
    torch.testing.assert_close(found, expected)


def test_an_items_step_is_adagrad_on_the_weights_behind_its_state():
    params = item_states.PARAMS

    def compute_state(weights):
        return params.max_norm * weights / torch.sqrt(1 + weights @ weights)

    embedding = get_tables(build_recommender(make_clustered_events())).item_embeddings.rows[3]
    state = embedding["vector"][:LATENT_DIM]
    weights = torch.tensor(state * embedding["weight_scale"], requires_grad=True)
    by_state = torch.randn(LATENT_DIM, generator=torch.Generator().manual_seed(0))
    (gradient,) = torch.autograd.grad(compute_state(weights), weights, by_state)
    squared = params.gradient_decay * embedding["squared_gradient"] + gradient.square().mean()
    rate = params.learning_rate / torch.sqrt(squared + params.adagrad_epsilon)
    expected = compute_state(weights - rate * (gradient + params.weight_decay * weights))
    wrap_kernel(item_states.apply_gradient)(embedding, by_state.numpy())
    assert state == pytest.approx(expected.detach().numpy(), abs=1e-5)


def test_less_effort_trains_on_fewer_events():
    examples = [
        get_tables(build_recommender(make_clustered_events(), effort=e)).totals["example_count"]
        for e in (0.1, 1)
    ]
    assert 0 < 4 * examples[0] < examples[1]


def test_the_softmax_is_corrected_for_each_items_chance_to_compete():
    rng = np.random.default_rng(0)
    names = np.where(
        rng.random(6_000) < 0.3, rng.integers(40, size=6_000), rng.integers(3_000, size=6_000)
    )
    events = [make_item(str(n)) for n in range(3_000)] + [
        make_click(n, name) for n, name in enumerate(names)
    ]
    state = get_tables(build_recommender(assign_times(events), repeats=True)).get_state()
    batch, probabilities = batches.create_batch(3_000), []
    batch.row_count, batch.column_count, batch.example_rows[:200] = 200, 1_000, range(200)
    batch.item_positions.slots["epoch"] = batch.item_positions.epoch  # each label is column 0
    for first_item in range(0, 3_000, 1_000):
        batch.items[:1_000] = range(first_item, first_item + 1_000)
        batches.fill_batch(state, batch)
        probabilities += np.exp(-batch.logit_offsets[:1_000]).tolist()
    frequencies = np.zeros(3_000)
    for _ in range(300):
        targets = rng.choice(names, 200)
        uniform_items = rng.integers(3_000, size=batches.PARAMS.uniform_sample_count)
        frequencies[[*targets, *uniform_items]] += 1 / 300
    for group in (slice(40), slice(40, None)):
        assert np.mean(probabilities[group]) == pytest.approx(frequencies[group].mean(), rel=0.05)
