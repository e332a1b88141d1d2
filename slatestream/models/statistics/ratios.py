"""Decayed means with a prior."""

from slatestream.jit import kernel
from slatestream.state.schema.common import Ratio


@kernel
def add(ratio: Ratio, total: float, count: float, decay_factor: float) -> None:
    """Add to both sums. They first decay by `decay_factor` for each unit of `count`, up to one."""
    kept_share = 1 - (1 - decay_factor) * min(count, 1)
    ratio.total, ratio.count = kept_share * ratio.total + total, kept_share * ratio.count + count


@kernel
def get_mean(ratio: Ratio, prior_mean: float, prior_count: float) -> float:
    return (ratio.total + prior_count * prior_mean) / (ratio.count + prior_count)
