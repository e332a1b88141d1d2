import numba
import numpy as np
import pytest

from slatestream.jit import get_dtype
from slatestream.models.ranking import ratings
from slatestream.state.schema.common import KalmanState
from slatestream.state.schema.sizes import RATING_STATE_DIM
from slatestream.state.workspace import RatingScratch
from tests.engine.support import assign_times, build_recommender, make_click, make_rating


@numba.njit
def apply_kalman_step(filter_state, error, noise, scratch):
    variance = noise + ratings._compute_gain(filter_state, 0, scratch)
    ratings._correct_state(filter_state, 0, error, variance, scratch)


def test_the_kalman_step_is_bayesian_linear_regression():
    rng, scratch = np.random.default_rng(0), np.zeros(1, get_dtype(RatingScratch))[0]
    root = rng.normal(size=(RATING_STATE_DIM, RATING_STATE_DIM))
    slopes, prior = rng.normal(size=RATING_STATE_DIM), root @ root.T + np.eye(RATING_STATE_DIM)
    filter_state = np.zeros(1, get_dtype(KalmanState))[0]
    filter_state["covariance"], scratch["jacobians"][0] = prior, slopes
    apply_kalman_step(filter_state, 1.5, 0.5, scratch)
    posterior = np.linalg.inv(np.linalg.inv(prior) + np.outer(slopes, slopes) / 0.5)
    assert filter_state["covariance"] == pytest.approx(posterior, abs=1e-4)
    assert filter_state["mean"] == pytest.approx(posterior @ slopes * 1.5 / 0.5, abs=1e-4)


@pytest.mark.parametrize("scale", [5, 10])
def test_biases_and_factors_are_recovered(scale):
    rng = np.random.default_rng(0)
    (user_bias, item_bias), (user_factor, item_factor) = (
        rng.normal(0, 0.4, (2, 100)),
        rng.choice([-1, 1], (2, 100)),
    )
    stars = (
        np.clip(3 + user_bias[:, None] + item_bias + 0.8 * np.outer(user_factor, item_factor), 0, 5)
        * scale
        / 5
    )
    pairs = [divmod(int(cell), 100) for cell in rng.permutation(100 * 100)]
    events = [make_rating(user, name, stars[user, name]) for user, name in pairs[:8_000]]
    recommender = build_recommender(assign_times(events), rating_scale=scale)
    errors = [recommender.predict(user, name) - stars[user, name] for user, name in pairs[8_000:]]
    assert np.sqrt(np.mean(np.square(errors))) < 0.05 * scale  # biases alone would leave 0.16
    assert recommender.predict("stranger", "unknown") == pytest.approx(0.6 * scale, rel=0.15)


def test_a_rating_after_a_click_trains_the_item_and_a_second_rating_does_not():
    clicks = [make_click(f"u{n}", "a") for n in range(20)]
    ratings = [make_rating(f"u{n}", "a", 1) for n in range(20)]
    expected = build_recommender(clicks + ratings).item("a").rating
    assert expected < 2.5
    assert (
        build_recommender(clicks + ratings + [make_rating("u0", "a", 5)] * 9).item("a").rating
        == expected
    )
