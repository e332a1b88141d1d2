"""Matrix factorisation by stochastic gradient descent.

    biased   r_ui = mean + b_u + b_i + p_u . q_i              (Koren, Bell and Volinsky, 2009)
    BPR      maximise log sigmoid(x_ui - x_uj), j unseen      (Rendle et al., UAI 2009)

River trains the first online, one rating at a time. The second follows the refit schedule.
"""

import numpy as np
from river import optim, reco

from slatestream.config import Settings
from slatestream.events import Click, Rating
from slatestream.jit import entry
from slatestream.reference.base import Refitted, Scorer
from slatestream.reference.data import (
    DEFAULT_MEAN_RATING,
    MAX_RATING,
    FloatArray,
    IntArray,
    Interactions,
    SparseMatrix,
    extend_factors,
    sample_negatives,
)

FOLD_IN_STEPS = 1000
"""The number of BPR updates that fit a user's factors at request time."""
BPR_LEARNING_RATE = 0.03
"""The SGD step size of BPR, in training and in fold-in."""
BPR_L2 = 0.01
"""The L2 regularisation of BPR, in training and in fold-in."""
RIVER_INITIAL_STD = 0.05
"""The standard deviation of the biased model's initial latent factors."""


@entry
def apply_bpr_updates(
    user_factors: FloatArray,
    item_factors: FloatArray,
    triples: IntArray,
    user_learning_rate: float,
    l2: float,
    item_learning_rate: float,
) -> None:
    """Apply one LearnBPR update in place for each (user, positive, negative) row of `triples`.

    Column 0 of `item_factors` is the item's bias, so column 0 of `user_factors` is held at 1.
    """
    for row in range(len(triples)):
        p = user_factors[triples[row, 0]]
        q = item_factors[triples[row, 1]]
        r = item_factors[triples[row, 2]]
        p[0], margin = 1, np.float32(0)
        for f in range(len(p)):
            margin += p[f] * (q[f] - r[f])
        error = 1 / (1 + np.exp(np.minimum(margin, 30)))
        for f in range(len(p)):
            item_gradient = error * p[f]
            p[f] += user_learning_rate * (error * (q[f] - r[f]) - l2 * p[f])
            q[f] += item_learning_rate * (item_gradient - l2 * q[f])
            r[f] -= item_learning_rate * (item_gradient + l2 * r[f])
        p[0] = 1


def fit_bpr(
    user_items: SparseMatrix,
    user_factors: FloatArray,
    item_factors: FloatArray,
    epochs: int,
    rng: np.random.Generator,
    learning_rate: float = BPR_LEARNING_RATE,
    l2: float = BPR_L2,
) -> None:
    """Train `user_factors` and `item_factors` in place, with uniformly sampled negatives."""
    pairs = np.column_stack(user_items.tocoo().coords).astype(np.int64)
    for _ in range(epochs):
        triples = np.column_stack([pairs, sample_negatives(user_items, pairs[:, 0], rng)])
        apply_bpr_updates(
            user_factors,
            item_factors,
            triples[rng.permutation(len(pairs))],
            learning_rate,
            l2,
            learning_rate,
        )


class BiasedMF(Scorer):
    """Ranks items by predicted rating. A click counts as `MAX_RATING`.

    `rate` is the SGD learning rate, and `l2` regularises the `factors` latent factors.
    """

    def __init__(
        self, settings: Settings, *, factors: int = 16, rate: float = 0.03, l2: float = 0.02
    ) -> None:
        super().__init__(settings)
        self.rating_model = RiverRatingModel(settings.seed, factors, rate, l2)

    def predict(self, user: str, item: str) -> float:
        indices = self.history.get_user_index(user), self.history.item_indices.get(item)
        return self._rescale_rating(self.rating_model.predict(*indices))

    def _on_interaction(self, event: Click | Rating) -> None:
        rating: float = MAX_RATING
        if isinstance(event, Rating):
            rating = event.value * MAX_RATING / self.settings.rating_scale
        user = self.history.get_user_index(event.user)
        assert user is not None
        self.rating_model.learn(user, self.history.item_indices[event.item], rating)

    def _scores(self, past: Interactions, time: float) -> FloatArray:
        return self.rating_model.score_items(int(past.users[0]))[: past.n_items]


class RiverRatingModel:
    """Wraps River's BiasedMF with vectorised scoring, and reads that allocate no state."""

    def __init__(
        self, seed: int, factors: int = 16, learning_rate: float = 0.03, l2: float = 0.02
    ) -> None:
        self._model = reco.BiasedMF(
            n_factors=factors,
            bias_optimizer=optim.SGD(learning_rate / 2),  # River's squared loss has a factor of 2
            latent_optimizer=optim.SGD(learning_rate / 2),
            latent_initializer=optim.initializers.Normal(0, RIVER_INITIAL_STD, seed=seed % 2**32),
            l2_latent=2 * l2,
        )
        # A dense copy of River's item parameters: each row is a bias, then the latent factors.
        self._item_factors = np.zeros((1, 1 + factors), np.float32)

    def learn(self, user: int, item: int, rating: float) -> None:
        self._model.learn_one(user, item, rating)
        if item >= len(self._item_factors):
            self._item_factors = np.pad(self._item_factors, ((0, item), (0, 0)))
        self._item_factors[item, 0] = self._model.i_biases[item]
        self._item_factors[item, 1:] = self._model.i_latents[item]

    def predict(self, user: int | None, item: int | None) -> float:
        model = self._model
        if user in model.u_latents and item in model.i_latents:
            return float(model.predict_one(user, item))
        mean = model.global_mean.get() if model.global_mean.n else DEFAULT_MEAN_RATING
        return float(mean + model.u_biases.get(user, 0) + model.i_biases.get(item, 0))

    def score_items(self, user: int) -> FloatArray:
        """Return each item's predicted rating for `user`, up to an additive constant."""
        return self._item_factors @ np.append(1, self._model.u_latents[user]).astype(np.float32)


class MF(Refitted, BiasedMF):
    """Ranks items by BPR, and predicts ratings by biased matrix factorisation."""

    half_life = 3.0

    def __init__(self, settings: Settings, *, factors: int = 64, epochs: int = 60) -> None:
        super().__init__(settings)
        self.epochs = epochs
        self.user_factors = self.item_factors = np.zeros((0, 1 + factors), np.float32)

    def _on_interaction(self, event: Click | Rating) -> None:
        BiasedMF._on_interaction(self, event)
        Refitted._on_interaction(self, event)

    def _fit(self, data: Interactions) -> None:
        self.user_factors = extend_factors(self.user_factors, data.n_users, self.rng)
        self.item_factors = extend_factors(self.item_factors, data.n_items, self.rng)
        fit_bpr(
            data.matrix(),
            self.user_factors,
            self.item_factors,
            self._get_epoch_count(self.epochs),
            self.rng,
        )

    def _scores(self, past: Interactions, time: float) -> FloatArray:
        """Fold the user in by BPR updates with the item factors fixed, and score every item."""
        rng, profile = np.random.default_rng(self.settings.seed), self._profile(past)
        triples = np.zeros((FOLD_IN_STEPS, 3), np.int64)
        triples[:, 1] = rng.choice(len(profile), FOLD_IN_STEPS, p=profile / profile.sum())
        triples[:, 2] = rng.integers(len(profile), size=FOLD_IN_STEPS)
        user_factors = np.zeros((1, self.item_factors.shape[1]), np.float32)
        apply_bpr_updates(user_factors, self.item_factors, triples, BPR_LEARNING_RATE, BPR_L2, 0.0)
        scores: FloatArray = self.item_factors @ user_factors[0]
        return scores
