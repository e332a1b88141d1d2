"""The non-recurrent models against plain NumPy, and the refit schedule."""

import numpy as np
import pytest
import torch
from scipy import optimize

from slatestream.config import Settings
from slatestream.events import Click, Forget, Item
from slatestream.reference import MODELS, als, content, item_knn, mf, ncf, vae_gup
from slatestream.reference.base import Refitted
from slatestream.reference.data import Interactions, extend_factors, sample_negatives
from slatestream.reference.fold_in import FoldIn, make_logistic_loss, make_poisson_loss


@pytest.fixture
def user_items(ratings):
    return ratings[:120].matrix()


@pytest.mark.parametrize("popularity", [0, 0.5])
def test_weighted_als_converges_to_a_zero_gradient(user_items, rng, popularity):
    negative_weights = als.compute_negative_weights(user_items, popularity)
    initial_factors = extend_factors(np.zeros((0, 4)), 20, rng)
    p, q = als.fit_weighted_als(
        user_items, initial_factors, negative_weights, weight=5, l2=2, sweeps=150
    )
    errors = np.where(user_items.toarray(), 5, negative_weights) * (p @ q.T - user_items.toarray())
    assert np.abs(p @ q.T).max() > 0.5
    np.testing.assert_allclose(errors @ q + 2 * p, 0, atol=0.02)
    np.testing.assert_allclose(errors.T @ p + 2 * q, 0, atol=0.02)


def test_both_rating_models_complete_a_low_rank_matrix(rng):
    true_offsets = rng.normal(0, 0.8, (30, 1)) @ rng.normal(0, 0.8, (1, 30))
    true_offsets += rng.normal(0, 0.3, 30)
    is_observed = rng.random(true_offsets.shape) < 0.7
    users, items = np.indices(true_offsets.shape).reshape(2, -1)
    data = Interactions(users, items, 0.0 * users, 3 + true_offsets.ravel(), 30, 30)
    factors = als.RatingFactors(1, l2=0.01).fit(data[is_observed.ravel()], 20, rng)
    np.testing.assert_allclose(factors.predict(data), data.ratings, atol=0.05)
    np.testing.assert_allclose(factors.fold_in(data[:15]), data.ratings[:30], atol=0.05)
    river_model = mf.RiverRatingModel(seed=0)
    for user, item in rng.choice(np.argwhere(is_observed), 15_000).tolist():
        river_model.learn(user, item, 3 + true_offsets[user, item])
    predicted = np.array(
        [[river_model.predict(user, item) for item in range(30)] for user in range(30)]
    )
    assert np.std((predicted - 3 - true_offsets)[~is_observed]) < 0.15
    np.testing.assert_allclose(
        np.diff(river_model.score_items(4)[:30]), np.diff(predicted[4]), atol=1e-5
    )


def test_a_bpr_update_equals_one_gradient_ascent_step(rng):
    user_factors, item_factors = rng.normal(size=(1, 4)), rng.normal(size=(2, 4))
    user_factors[0, 0] = 1
    p, q = (torch.tensor(factors, requires_grad=True) for factors in (user_factors, item_factors))
    objective = (p[0] @ (q[0] - q[1])).sigmoid().log() - 0.1 * (p.square().sum() + q.square().sum())
    objective.backward()
    user_factors, item_factors = user_factors.astype(np.float32), item_factors.astype(np.float32)
    mf.apply_bpr_updates(user_factors, item_factors, np.array([[0, 0, 1]]), 0.5, 0.2, 0.5)
    np.testing.assert_allclose(user_factors[:, 1:], (p + 0.5 * p.grad).detach()[:, 1:], atol=1e-5)
    np.testing.assert_allclose(item_factors, (q + 0.5 * q.grad).detach(), atol=1e-5)


def test_negatives_are_unseen(user_items, rng):
    users = np.arange(15).repeat(20)
    assert user_items[users, sample_negatives(user_items, users, rng)].sum() <= 1


def test_neighbours_in_blocks_equal_the_dense_cosine(user_items, monkeypatch):
    monkeypatch.setattr(item_knn, "MAX_BLOCK_ELEMENTS", 70)
    x = user_items.toarray()
    expected = x.T @ x / (np.sqrt(np.outer(x.sum(axis=0), x.sum(axis=0))) + 3)
    actual = item_knn.compute_similarities(user_items, neighbours=5, shrinkage=3).toarray()
    np.testing.assert_allclose(actual[actual > 0], expected[actual > 0], rtol=1e-5)
    np.testing.assert_allclose(np.sort(actual)[:, -5:], np.sort(expected)[:, -5:], rtol=1e-5)


def test_neumf_starts_as_the_mean_of_its_branches():
    gmf, mlp = (ncf.Network(3, 3, 4, variant) for variant in ("gmf", "mlp"))
    for table in gmf.user_embeddings, gmf.item_embeddings, mlp.user_embeddings, mlp.item_embeddings:
        torch.nn.init.normal_(table.weight)
    logits = [
        network(network.user_embeddings.weight, network.item_embeddings.weight)
        for network in (gmf, mlp, ncf.Network.from_pretrained(gmf, mlp))
    ]
    torch.testing.assert_close(logits[2], (logits[0] + logits[1]) / 2)


@pytest.mark.parametrize("loss_name", ["logistic", "poisson"])
def test_folding_in_finds_the_posterior_mode(loss_name, rng):
    jacobian, user_embeddings = rng.normal(size=(40, 3)), rng.normal(1, [2, 1, 0.5], (500, 3))
    mean_logits, positives = rng.normal(-2, 1, 40), (jacobian[:, 0] > 0.8).astype(np.float32)
    precision = np.linalg.inv(np.cov(user_embeddings.T, bias=True))

    def compute_loss(shift):
        logits = mean_logits + jacobian @ shift
        partition_terms = np.logaddexp(0, logits) if loss_name == "logistic" else np.exp(logits)
        return partition_terms.sum() - positives @ logits + shift @ precision @ shift / 2

    derivatives = (
        make_logistic_loss(positives, 1 - positives)
        if loss_name == "logistic"
        else make_poisson_loss(positives, 1.0)
    )
    actual = FoldIn(mean_logits, jacobian, user_embeddings).solve(derivatives)
    expected = user_embeddings.mean(axis=0) + optimize.minimize(compute_loss, np.zeros(3)).x
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_prins_prior_is_swapped_without_training(rng):
    items = (30 * rng.random(600) ** 3).astype(int)
    events = [Click(user=str(n % 100), item=str(item), time=n) for n, item in enumerate(items)]
    swapped, complement = MODELS["prin"](Settings()), MODELS["prin-complement"](Settings())
    for model in swapped, complement:
        model.expect(600, 10**6)
        model.learn(events)
    by_indegree = swapped.recommend("1", 5)
    swapped.prior = "complement"
    assert swapped.recommend("1", 5) == complement.recommend("1", 5)
    assert sum(map(int, by_indegree)) < sum(map(int, swapped.recommend("1", 5)))


def test_vae_gup_selects_the_most_distant_items_ordered_by_mean_rank():
    vectors = np.eye(3, dtype=np.float32)[[0, 0, 1, 0, 2]]
    ranked_lists = [np.array([0, 1, 2]), np.array([3, 4, 0])]
    assert vae_gup.select_diverse_items(ranked_lists, vectors, 3).tolist() == [3, 4, 2]


def test_content_uses_title_words_and_later_item_updates():
    model = MODELS["content"](Settings())
    titles = ["Red Dragon", "Blue Lagoon", "Dragon Inn", "Green Mile"]
    model.learn([Item(item=title, title=title) for title in titles])
    model.learn([Click(user="u", item="Red Dragon")])
    assert model.recommend("u", 1) == ["Dragon Inn"]
    model.learn([Item(item=title, categories=["Crime"]) for title in titles[::3]])
    assert model.recommend("u", 2) == ["Green Mile", "Dragon Inn"]


def test_content_embeds_with_the_text_model_if_one_is_set(monkeypatch):
    class LengthEncoder:
        def __init__(self, name):
            assert name == "lengths"

        def encode(self, texts):
            return np.eye(9, dtype=np.float32)[[len(text) for text in texts]]

    monkeypatch.setattr(content, "TextEncoder", LengthEncoder)
    model = MODELS["content"](Settings(text_model="lengths"))
    model.learn([Item(item=title, title=title) for title in ["cat", "cat dog", "owl"]])
    model.learn([Click(user="u", item="cat")])
    assert model.recommend("u", 1) == ["owl"]


class FitRecorder(Refitted):
    def __init__(self):
        super().__init__(Settings())
        self.fitted_event_counts, self.epochs = [], []

    def _fit(self, data):
        self.fitted_event_counts.append(len(data))
        self.epochs.append(self._get_epoch_count(20))

    def _scores(self, past, time):
        raise NotImplementedError


def test_the_refit_schedule():
    scheduled, unscheduled = FitRecorder(), FitRecorder()
    scheduled.expect(80, 100)
    for model in scheduled, unscheduled:
        model.learn([Click(user="u", item="i")] * 100)
    assert scheduled.fitted_event_counts == list(range(80, 100, 2))
    assert unscheduled.fitted_event_counts == [32, 41, 52, 66, 83]
    assert unscheduled.epochs == [20, 2, 2, 20, 2]


def test_a_forgotten_users_events_are_excluded_from_the_next_fit():
    model = FitRecorder()
    model.learn([*[Click(user="u", item="i")] * 30, Forget(user="u")])
    model.learn([Click(user="u", item="i")] * 2)
    assert model.fitted_event_counts == [2]
