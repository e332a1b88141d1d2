"""RRN against static factorisation on a time split, and on a generated log with concept drift.

Each model's hyperparameter is selected by training on the first 80% of ratings and validating on
the next 10%. The model is then trained on 90% and tested on the rest, where the user and the item
are both known. "Frozen" predicts from the states at the end of training. "Live" also uses earlier
test ratings: SGD trains on them, ALS and RRN fold the user in from them, and RRN's LSTMs read them.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import ResultWriter, build_parser, load_interactions
from numpy.typing import NDArray

from slatestream.reference import rrn
from slatestream.reference.als import RatingFactors
from slatestream.reference.data import FloatArray, IntArray, Interactions
from slatestream.reference.mf import RiverRatingModel
from slatestream.reference.sequences import UserSequences
from slatestream.reference.training import seed_torch

type Predictor = Callable[[Interactions], FloatArray]

SGD_EPOCHS, ALS_L2, RRN_L2_SCALES = (2, 5, 10), (2, 5, 10, 15, 25), (1, 5, 15)
SECONDS_PER_WEEK = 7 * 86_400.0
WEEK_COUNT = 208
# The offset of an item's mean rating in `week`. Each item has its own `award_week`.
DRIFT_EFFECTS = {
    "season": lambda week, award_week: 0.6 * np.cos(2 * np.pi * week / 52),
    "ageing": lambda week, award_week: 0.8 - 1.6 * week / WEEK_COUNT,
    "award": lambda week, award_week: np.where(week >= award_week, 0.5, -0.5),
    "none": lambda week, award_week: 0 * week,
}


def compute_rmse(predicted: FloatArray, actual: FloatArray) -> float:
    return float(np.sqrt(np.mean((np.clip(predicted, 0, 5) - actual) ** 2)))


class StaticALS:
    def __init__(self, train_data: Interactions, l2: float, rng: np.random.Generator) -> None:
        self.factors = RatingFactors(l2=l2).fit(train_data, 10, rng)

    def __call__(self, targets: Interactions) -> FloatArray:
        return self.factors.predict(targets)

    def predict_live(self, test_data: Interactions, observed: Interactions) -> FloatArray:
        """Predict each test rating after folding its user in from earlier `observed` ratings."""
        predicted = np.empty(len(test_data), np.float32)
        for user in np.unique(test_data.users):
            user_events = observed[observed.users == user]
            rows = np.flatnonzero(test_data.users == user)
            time_boundaries = np.flatnonzero(np.diff(test_data.times[rows])) + 1
            for same_time_rows in np.split(rows, time_boundaries):
                targets = test_data[same_time_rows]
                past = user_events[: np.searchsorted(user_events.times, targets.times[0])]
                predicted[same_time_rows] = self.factors.fold_in(past)[targets.items]
        return predicted


class StaticSGD:
    def __init__(self, train_data: Interactions, epochs: int, rng: np.random.Generator) -> None:
        self.model = RiverRatingModel(seed=0, factors=20, learning_rate=0.03, l2=0.08)
        for _ in range(epochs):
            self.learn(train_data[rng.permutation(len(train_data))])

    def learn(self, events: Interactions) -> None:
        columns = events.users.tolist(), events.items.tolist(), events.ratings.tolist()
        for row in zip(*columns, strict=True):
            self.model.learn(*row)

    def __call__(self, targets: Interactions) -> FloatArray:
        return np.array(list(map(self.model.predict, targets.users, targets.items, strict=True)))

    def predict_live(self, test_data: Interactions) -> FloatArray:
        """Predict each group of same-time test ratings, and then train on it."""
        predicted = []
        time_boundaries = np.flatnonzero(np.diff(test_data.times)) + 1
        for same_time_rows in np.split(np.arange(len(test_data)), time_boundaries):
            predicted.extend(self(test_data[same_time_rows]))
            self.learn(test_data[same_time_rows])
        return np.array(predicted)


class DynamicRRN:
    """RRN's dynamic term, added to the ALS model that it is compared with."""

    def __init__(
        self,
        train_data: Interactions,
        l2_scale: float,
        rng: np.random.Generator,
        static_model: StaticALS,
        *,
        epochs: int = 1,
        learning_rate: float = 0.002,
        period_count: int = 24,
    ) -> None:
        self.train_data, self.static_model = train_data, static_model
        with seed_torch(rng):
            self.network = rrn.Network(
                train_data, static_model.factors, period_count=period_count, l2_scale=l2_scale
            )
            self.network.trains_ranking = False
            self.network.fit(train_data, epochs, rng, learning_rate)

    def __call__(self, targets: Interactions) -> FloatArray:
        return self.static_model(targets) + self.predict_dynamic_term(targets, self.train_data)

    def predict_dynamic_term(self, targets: Interactions, observed: Interactions) -> FloatArray:
        sequences = UserSequences(observed)
        item_states = self.network.compute_all_item_states(observed)
        chunks = (targets[row : row + 2048] for row in range(0, len(targets), 2048))
        return np.concatenate(
            [self.network.predict_dynamic_term(sequences, item_states, chunk) for chunk in chunks]
        )


def split_by_time(
    data: Interactions, start: float, stop: float
) -> tuple[Interactions, Interactions]:
    """Train on the fraction before `start`, and test up to `stop` on known users and items."""
    train_count = int(start * len(data))
    train_data, test_data = data[:train_count], data[train_count : int(stop * len(data))]
    has_known_user = np.isin(test_data.users, train_data.users)
    has_known_item = np.isin(test_data.items, train_data.items)
    return train_data, test_data[has_known_user & has_known_item]


def evaluate_time_split(
    name: str, data: Interactions, results: ResultWriter, rng: np.random.Generator
) -> None:
    tuning_data, validation_data = split_by_time(data, 0.8, 0.9)
    train_data, test_data = split_by_time(data, 0.9, 1)

    def tune_and_test[Model: Predictor](
        label: str, fit: Callable[[Interactions, int], Model], settings: tuple[int, ...]
    ) -> tuple[Model, int]:
        best_setting = min(
            settings,
            key=lambda setting: compute_rmse(
                fit(tuning_data, setting)(validation_data), validation_data.ratings
            ),
        )
        model = fit(train_data, best_setting)
        error = compute_rmse(model(test_data), test_data.ratings)
        results.add(
            f"{name}: {label}, frozen", rmse=error, setting=best_setting, ratings=len(test_data)
        )
        return model, best_setting

    sgd, _ = tune_and_test("SGD", partial(StaticSGD, rng=rng), SGD_EPOCHS)
    results.add(
        f"{name}: SGD, live", rmse=compute_rmse(sgd.predict_live(test_data), test_data.ratings)
    )
    als, l2 = tune_and_test("ALS", partial(StaticALS, rng=rng), ALS_L2)
    als_predictions = als.predict_live(test_data, data)
    results.add(f"{name}: ALS, live", rmse=compute_rmse(als_predictions, test_data.ratings))
    tuning_als = StaticALS(tuning_data, l2, rng)

    def fit_rrn(events: Interactions, l2_scale: int) -> DynamicRRN:
        return DynamicRRN(events, l2_scale, rng, als if events is train_data else tuning_als)

    rrn_model, _ = tune_and_test("RRN", fit_rrn, RRN_L2_SCALES)
    results.add(
        f"{name}: RRN, live",
        rmse=compute_rmse(
            als_predictions + rrn_model.predict_dynamic_term(test_data, data), test_data.ratings
        ),
    )


def evaluate_drift(results: ResultWriter, rng: np.random.Generator, chart_path: Path) -> None:
    """Train on three years. In the fourth, track each drift effect with the weights fixed."""
    user_count, item_count, event_count = 1000, 120, 120_000
    effect_indices = np.arange(item_count) % len(DRIFT_EFFECTS)
    item_means = rng.normal(3.3, 0.2, item_count)
    award_weeks = rng.integers(10, 140, item_count)
    award_weeks[::3] = 180  # the plotted items, whose awards come after the training period
    user_factors = rng.normal(0, 0.4, (user_count, 3))
    item_factors = rng.normal(0, 0.4, (item_count, 3))

    def generate_ratings(
        items: IntArray, times: NDArray[np.float64], noise_std: float
    ) -> Interactions:
        users, week = rng.integers(user_count, size=len(items)), times / SECONDS_PER_WEEK
        drift = np.choose(
            effect_indices[items],
            [effect(week, award_weeks[items]) for effect in DRIFT_EFFECTS.values()],
        )
        ratings = (
            item_means[items] + drift + (user_factors[users] * item_factors[items]).sum(axis=1)
        )
        ratings += rng.normal(0, noise_std, len(items))
        return Interactions(
            users, items, times, ratings.clip(0, 5).astype(np.float32), user_count, item_count
        )

    times = np.sort(rng.uniform(0, WEEK_COUNT * SECONDS_PER_WEEK, event_count))
    data = generate_ratings(rng.integers(item_count, size=event_count), times, noise_std=0.5)
    train_data = data[times < 156 * SECONDS_PER_WEEK]
    static_model = StaticALS(train_data, 5, rng)
    dynamic_model = DynamicRRN(
        train_data, 1, rng, static_model, epochs=20, learning_rate=0.005, period_count=78
    )
    weeks = np.arange(0, WEEK_COUNT, 2) + 1
    figure, axes = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
    for effect_index, (name, axis) in enumerate(zip(DRIFT_EFFECTS, axes, strict=False)):
        plotted_items = np.flatnonzero(
            (effect_indices == effect_index) & (award_weeks == 180)
        ).repeat(10)
        ground_truth = generate_ratings(
            np.tile(plotted_items, len(weeks)),
            weeks.repeat(len(plotted_items)) * SECONDS_PER_WEEK,
            noise_std=0,
        )
        curves = {
            "truth": ground_truth.ratings,
            "RRN": static_model(ground_truth)
            + dynamic_model.predict_dynamic_term(ground_truth, data),
            "static": static_model(ground_truth),
        }
        curves = {
            label: values.reshape(len(weeks), -1).mean(axis=1) for label, values in curves.items()
        }
        test_curves = {label: curve[weeks > 156] for label, curve in curves.items()}
        results.add(
            f"generated: {name}",
            rrn_error=compute_rmse(test_curves["RRN"], test_curves["truth"]),
            static_error=compute_rmse(test_curves["static"], test_curves["truth"]),
            rrn_correlation=np.corrcoef(test_curves["RRN"], test_curves["truth"])[0, 1],
        )
        for label, curve in curves.items():
            axis.plot(weeks, curve, label=label)
        axis.axvspan(156, WEEK_COUNT, color="0.92", label="after training")
        axis.set(title=name.capitalize(), xlabel="Week")
    axes[0].set_ylabel("Mean rating")
    axes[-1].legend()
    figure.savefig(chart_path, dpi=110)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("logs", type=Path, nargs="*", help="the paths of rating logs")
    options = parser.parse_args()
    results = ResultWriter(options.out, "rrn")
    evaluate_drift(results, np.random.default_rng(options.seed), options.out / "rrn.png")
    for path in options.logs:
        evaluate_time_split(
            path.name,
            load_interactions(path)[1].filter_ratings(),
            results,
            np.random.default_rng(options.seed),
        )


if __name__ == "__main__":
    main()
