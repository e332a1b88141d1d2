"""How much a user has been shown an item, over a short and a long span."""

import math
from typing import NamedTuple

from slatestream.jit import float32, kernel
from slatestream.state.schema.users import ShownItem
from slatestream.state.watermark import DAY


class Hyperparameters(NamedTuple):
    short_time_constant: float = DAY
    """Seconds in which an exposure decays to 1/e."""
    long_time_constant: float = 20 * DAY


PARAMS = Hyperparameters()


@kernel
def get_decayed_exposure(shown: ShownItem, time: float) -> tuple[float, float]:
    """Return the short and the long exposure at `time`."""
    age = float32(max(time - shown.time, 0))
    short_decay = math.exp(max(age * float32(-1 / PARAMS.short_time_constant), float32(-30)))
    long_decay = math.exp(age * float32(-1 / PARAMS.long_time_constant))
    return shown.short_exposure * short_decay, shown.long_exposure * long_decay


@kernel
def add_exposure(shown: ShownItem, time: float, position: int) -> None:
    """Count an impression, discounted by its position as in DCG."""
    exposure = 1 / math.log2(2 + position)
    short_exposure, long_exposure = get_decayed_exposure(shown, time)
    shown.short_exposure, shown.long_exposure = short_exposure + exposure, long_exposure + exposure
    shown.time = time
