"""JODIE, RRN and LatentCross against their equations, and on logs with a known correct result."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from slatestream.config import Settings
from slatestream.events import Click
from slatestream.reference import MODELS, jodie, latent_cross, rrn, sequences
from slatestream.reference.als import RatingFactors
from slatestream.reference.data import Interactions
from slatestream.reference.sequences import UserSequences
from slatestream.reference.t_batch import assign_t_batches
from slatestream.reference.training import seed_torch


@pytest.fixture(autouse=True)
def seeded_torch(rng):
    with seed_torch(rng):
        yield


def build_untrained_rrn(data, **options):
    return rrn.Network(data, RatingFactors().fit(data, 3, np.random.default_rng(0)), **options)


def test_t_batch_assigns_the_first_batch_after_those_of_the_user_and_item():
    pairs = np.array([[0, 10], [1, 11], [0, 11], [2, 12], [1, 12], [0, 10], [3, 10]])
    assert assign_t_batches(pairs).tolist() == [0, 0, 1, 0, 1, 2, 3]


def test_t_batch_gives_the_states_and_predictions_of_a_plain_loop(ratings):
    network = jodie.Network(15, 20, ratings, embedding_dim=8)
    torch.nn.init.normal_(network.state_projection.weight)
    states = network.create_states()
    window = network.run_window(states, ratings)
    assert len(window.plan.batches) < len(ratings) / 2

    vectors = list(network.read_states(network.create_states(), torch.arange(len(states.vectors))))
    expected = []
    for (u, i, j), gaps, f in zip(
        window.event_nodes, window.gaps, ratings.get_centred_ratings(), strict=True
    ):
        p, q = vectors[u], vectors[i]
        projected = p * (1 + network.time_projection(gaps[:1]))
        expected.append(network.state_projection(torch.cat([projected, vectors[j]])))
        for node, rnn, gap in (u, network.user_rnn, gaps[0]), (i, network.item_rnn, gaps[1]):
            state = rnn(torch.cat([p, q, torch.tensor([gap, f])])).tanh()
            vectors[node] = state / state.norm()
    torch.testing.assert_close(
        network.read_states(states, torch.arange(len(vectors))), torch.stack(vectors)
    )
    torch.testing.assert_close(torch.cat(network.predict_window(window), 1), torch.stack(expected))


def test_t_batch_gives_the_gradients_of_one_event_at_a_time(ratings):
    network = jodie.Network(15, 20, ratings, embedding_dim=8)
    torch.nn.init.normal_(network.state_projection.weight)

    def compute_gradients(batched):
        window = network.run_window(network.create_states(), ratings[:100], batched=batched)
        loss = network.compute_loss(window, *network.predict_window(window))
        return torch.autograd.grad(loss, [network.user_rnn.weight, network.initial_states])

    torch.testing.assert_close(
        compute_gradients(True), compute_gradients(False), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("large_catalogue", [False, True])
@pytest.mark.parametrize("name", ["jodie", "rrn", "latent-cross"])
def test_the_next_item_of_a_cycle_is_learned(name, large_catalogue, monkeypatch):
    if large_catalogue:
        monkeypatch.setattr(jodie, "MAX_ONE_HOT_WEIGHTS", 0)
        monkeypatch.setattr(sequences, "SAMPLED_SOFTMAX_SIZE", 6)
    model = MODELS[name](Settings(repeats=True))
    model.expect(1500, 10**6)
    model.learn(
        [
            Click(user=str(user), item=str((user + step) % 12), time=50 * step + user)
            for step in range(30)
            for user in range(50)
        ]
    )
    correct_count = 0
    for item in range(12):
        model.learn([Click(user="new", item=str(item), time=1500 + 50 * item)])
        correct_count += model.recommend("new", 1, time=1550 + 50 * item) == [str((item + 1) % 12)]
    assert correct_count >= 10


def test_an_epoch_targets_each_event_once_with_one_user_per_sequence(ratings, rng):
    target_rows = []
    for batch in UserSequences(ratings).iterate_epoch(rng):
        for rows, mask in zip(batch.rows, batch.target_mask.numpy(), strict=True):
            assert len(set(ratings.users[rows[mask]])) == 1
            assert (np.diff(rows[mask]) > 0).all()
            target_rows.extend(rows[mask])
    assert sorted(target_rows) == list(range(len(ratings)))


@pytest.mark.parametrize(
    "build_network", [build_untrained_rrn, lambda data: latent_cross.Network(data.n_items, 8)]
)
def test_a_query_does_not_depend_on_later_events(build_network, ratings):
    network, rows = build_network(ratings).eval(), np.arange(0, 300, 7)

    def compute_queries(data):
        return network.compute_queries(
            UserSequences(data).build_prediction_batch(
                ratings.users[rows], ratings.times[rows], rows
            )
        )

    torch.testing.assert_close(compute_queries(ratings), compute_queries(ratings[: rows[-1]]))


def test_a_predicted_rating_does_not_depend_on_later_ratings(ratings):
    network = build_untrained_rrn(ratings).eval()
    flipped = replace(ratings, ratings=np.append(ratings.ratings[:300], 6 - ratings.ratings[300:]))
    original, altered = (
        network.predict_dynamic_term(
            UserSequences(data), network.compute_all_item_states(data), ratings
        )
        for data in (ratings, flipped)
    )
    np.testing.assert_allclose(original[:301], altered[:301], atol=1e-6)
    assert np.abs(original[301:] - altered[301:]).max() > 1e-3


def test_rrn_tracks_rating_shifts_that_occur_after_training(rng):
    """Each item's rating shifts by +1 or -1. Items 0 and 1 shift after the training period."""
    items, times = rng.integers(30, size=6000), np.linspace(0, 1, 6000)
    shift_times = np.append([0.8, 0.8], rng.uniform(0.1, 0.7, 28))
    values = (3 + (times > shift_times[items]) * (-1.0) ** items).astype(np.float32)
    data = Interactions(rng.integers(200, size=6000), items, 1e6 * times, values, 200, 30)
    train_data, late_data = data[times < 0.75], data[(times > 0.9) & (items < 2)]
    network = rrn.Network(
        train_data, RatingFactors(factors=0).fit(train_data, 3, rng), hidden_size=16
    )
    network.trains_ranking = False
    network.fit(train_data, 20, rng)
    dynamic_terms = network.predict_dynamic_term(
        UserSequences(data), network.compute_all_item_states(data), late_data
    )
    assert dynamic_terms[late_data.items == 0].mean() > 0.3
    assert dynamic_terms[late_data.items == 1].mean() < -0.3
