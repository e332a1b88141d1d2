import numpy as np
import pytest

from slatestream.reference.data import Interactions


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ratings(rng):
    """600 ratings of 20 items by 15 users. Some (user, item) pairs occur more than once."""
    return Interactions(
        users=rng.integers(15, size=600),
        items=rng.integers(20, size=600),
        times=rng.exponential(60, size=600).cumsum(),
        ratings=rng.integers(1, 6, size=600).astype(np.float32),
        n_users=15,
        n_items=20,
    )
