"""The probit update against numerical integration."""

import numba
import numpy as np
import pytest
from scipy import integrate, stats

from slatestream.jit import get_dtype
from slatestream.models.ranking import probit
from slatestream.state.schema.common import Gaussian
from slatestream.state.schema.features import KNOT_COUNT
from slatestream.state.schema.sizes import BASIS_SIZE, CALIBRATION_BIN_COUNT, FEATURE_COUNT
from tests.engine.support import wrap_kernel


@numba.njit
def train_on_label(weights, features, label, calibration):
    mean, variance = probit.compute_moments(weights, features)
    mean_step, variance_step = probit.observe_label(mean, variance, label, calibration)
    probit.update_splines(weights, features, mean_step, variance_step)


@pytest.mark.parametrize("label", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_the_update_matches_the_posterior_moments(seed, label):
    rng = np.random.default_rng(seed)
    weights, x = np.zeros(BASIS_SIZE, get_dtype(Gaussian)), np.zeros(BASIS_SIZE, np.float32)
    weights["mean"], weights["variance"] = (
        rng.normal(size=BASIS_SIZE),
        rng.random(BASIS_SIZE) + 0.1,
    )
    x[:3] = rng.normal(size=3)
    mean, variance = weights[0].tolist()
    rest_mean = x[1:] @ weights["mean"][1:]
    rest_variance = 1 + x[1:] ** 2 @ weights["variance"][1:]
    w = np.linspace(-12, 12, 20_001)
    score = (x[0] * w + rest_mean) / np.sqrt(rest_variance)
    density = stats.norm.pdf(w, mean, variance**0.5) * stats.norm.cdf(score if label else -score)
    evidence, first, second = (integrate.simpson(density * w**n, x=w) for n in range(3))

    calibration = np.zeros((CALIBRATION_BIN_COUNT, 3))
    train_on_label(weights, x, label, calibration)
    posterior = first / evidence, second / evidence - (first / evidence) ** 2
    assert weights[0].tolist() == pytest.approx(posterior, abs=2e-4)
    predicted = evidence if label else 1 - evidence
    assert calibration.sum(axis=0) == pytest.approx([1, predicted, int(label)], abs=1e-4)


def test_decay_mixes_the_natural_parameters():
    weight = np.array([(2.0, 0.1)], get_dtype(Gaussian))[0]
    wrap_kernel(probit.decay_toward_prior)(weight, 0.75, -1.0, 0.5)
    precision = 0.75 / 0.1 + 0.25 / 0.5
    assert weight.tolist() == pytest.approx(((15 - 0.5) / precision, 1 / precision))


def test_features_interpolate_between_knots():
    rng = np.random.default_rng(0)
    values = (rng.random(FEATURE_COUNT) * (KNOT_COUNT - 1)).astype(np.float32)
    features, heights = np.zeros(BASIS_SIZE, np.float32), rng.normal(size=KNOT_COUNT)
    wrap_kernel(probit.expand_basis)(values, features)
    *shares, slopes = features.reshape(-1, FEATURE_COUNT)
    assert heights @ shares == pytest.approx(
        np.interp(values, range(KNOT_COUNT), heights), abs=1e-5
    )
    assert slopes == pytest.approx(values / (KNOT_COUNT - 1) - 0.5, abs=1e-6)
