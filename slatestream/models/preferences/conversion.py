"""The chance that a click on an item leads to a purchase, and what that purchase is worth.

    prior_i = site rate · Π factor of each of its categories and facets
    rate_i  = (purchases_i + a) / (clicks_i + a / prior_i)

Each factor is its purchases over those that the other factors expected (a Gamma-Poisson model,
fitted by online proportional scaling). A click counts when it happens and a purchase when it comes,
so no click waits for a window to close. A purchase that exceeds its item's clicks, as in an order
history, says little of the rate, so only an item's first few count.

An item with a `price` property is worth that times its usual quantity, so a new price counts at
once. Any other is worth the mean value of its purchases.
"""

import math
from typing import NamedTuple

from slatestream.jit import kernel
from slatestream.limits import MAX_NUMBER
from slatestream.models.actions import PURCHASE, Action
from slatestream.models.numerics import fast_log
from slatestream.models.preferences.facets import get_facets
from slatestream.models.statistics import ratios, sessions
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.rules import REVENUE
from slatestream.state.schema.common import Ratio
from slatestream.state.schema.items import ItemRecord
from slatestream.state.schema.learning import Totals
from slatestream.state.schema.users import AWAITS_PURCHASE, SeenItem


class Hyperparameters(NamedTuple):
    prior_rate: float = 0.05
    prior_click_count: float = 20.0
    """Of the site's rate."""
    item_prior: float = 1.0
    """a: the purchases that an item's prior is worth."""
    factor_prior: float = 6.0
    site_decay: float = 0.99999
    factor_decay: float = 0.9999
    item_decay: float = 0.9997
    """Each applies at each click."""
    max_unclicked_count: float = 5.0
    max_log_lift: float = 3.0
    value_decay: float = 0.98
    """At each of an item's purchases."""
    value_prior: float = 0.1
    quantity_prior: float = 3.0
    """The purchases that the site's geometric mean value and quantity are worth for an item."""
    max_value_ratio: float = 10.0
    """A purchase counts as at most this many times what was expected."""
    max_extra_weight: float = 3.0
    """What a purchase adds to the weight of a click, on a site where purchases are rare."""


PARAMS = Hyperparameters()


@kernel
def get_purchase_weight(totals: Totals) -> float:
    """Return a purchase's strength as feedback. It is 1 in a log of purchases alone."""
    click_share = 1 - (totals.purchase_count + 1) / (totals.click_count + 1)
    return 1 + PARAMS.max_extra_weight * click_share


@kernel
def count_interaction(state: ModelState, seen: SeenItem, action: Action, influence: float) -> None:
    """Count a click or a purchase. `seen` is the pair before it."""
    item, totals, is_purchase = (
        edit(state.items[action.item]),
        state.totals,
        action.kind == PURCHASE,
    )
    if is_purchase and action.amount >= 0:
        _count_value(totals, item, action.amount)
    if is_purchase and item.conversion.total + 0.5 > item.conversion.count:
        if item.conversion.count < PARAMS.max_unclicked_count:
            ratios.add(item.conversion, influence, influence, 1.0)
        return
    is_same_visit = (
        seen.flags & AWAITS_PURCHASE and abs(action.time - seen.time) <= sessions.SESSION_GAP
    )
    purchases, clicks = influence * is_purchase, influence * (not (is_purchase or is_same_visit))
    log_lift = _compute_log_lift(state, action.item)
    for row in item.categories[: item.category_count]:
        ratio, share = edit(state.categories[row]).conversion, 1 / item.category_count
        _count_factor(totals, ratio, share, log_lift, purchases, clicks)
    for facet in get_facets(state, action.item):
        ratio = edit(state.facets[facet.slot]).conversion
        _count_factor(totals, ratio, facet.share, log_lift, purchases, clicks)
    ratios.add(item.conversion, purchases, clicks, PARAMS.item_decay)
    ratios.add(totals.conversion, purchases, clicks, PARAMS.site_decay)


@kernel
def estimate_rate(state: ModelState, row: int) -> float:
    prior = min(_get_site_rate(state.totals) * math.exp(_compute_log_lift(state, row)), 1)
    return min(ratios.get_mean(state.items[row].conversion, prior, PARAMS.item_prior / prior), 1)


@kernel
def get_log_rate_deviation(item: ItemRecord) -> float:
    return 1 / math.sqrt(item.conversion.total + PARAMS.item_prior)


@kernel
def estimate_value(totals: Totals, item: ItemRecord) -> float:
    if item.price > 0:
        return item.price * _estimate_mean(
            item.quantity, totals.log_quantity, PARAMS.quantity_prior
        )
    return _estimate_mean(item.purchase_value, totals.log_purchase_value, PARAMS.value_prior)


@kernel
def compute_log_return(state: ModelState, row: int, objective: int) -> float:
    """Return the log of the purchases, or of the revenue, that a click on an item brings."""
    value = estimate_value(state.totals, state.items[row]) if objective == REVENUE else 1.0
    return fast_log(min(max(estimate_rate(state, row) * value, 1e-12), MAX_NUMBER))


@kernel
def _get_site_rate(totals: Totals) -> float:
    return ratios.get_mean(totals.conversion, PARAMS.prior_rate, PARAMS.prior_click_count)


@kernel
def _get_log_factor(totals: Totals, ratio: Ratio) -> float:
    expected = ratio.count * _get_site_rate(totals)
    return fast_log((ratio.total + PARAMS.factor_prior) / (expected + PARAMS.factor_prior))


@kernel
def _compute_log_lift(state: ModelState, row: int) -> float:
    item, totals, log_lift = state.items[row], state.totals, 0.0
    if totals.purchase_count == 0:
        return 0.0
    for category in item.categories[: item.category_count]:
        log_factor = _get_log_factor(totals, state.categories[category].conversion)
        log_lift += log_factor / item.category_count
    for facet in get_facets(state, row):
        log_lift += facet.share * _get_log_factor(totals, state.facets[facet.slot].conversion)
    return min(max(log_lift, -PARAMS.max_log_lift), PARAMS.max_log_lift)


@kernel
def _count_factor(
    totals: Totals, ratio: Ratio, share: float, log_lift: float, purchases: float, clicks: float
) -> None:
    """A click counts by the lift that the item's other factors give it."""
    if totals.purchase_count:
        clicks *= math.exp(log_lift - share * _get_log_factor(totals, ratio))
    ratios.add(ratio, share * purchases, share * clicks, PARAMS.factor_decay)


@kernel
def _estimate_mean(item_mean: Ratio, site_log_mean: Ratio, prior_count: float) -> float:
    return ratios.get_mean(
        item_mean, math.exp(ratios.get_mean(site_log_mean, 0.0, 1e-9)), prior_count
    )


@kernel
def _count_value(totals: Totals, item: ItemRecord, amount: float) -> None:
    _add_to_mean(item.purchase_value, totals.log_purchase_value, PARAMS.value_prior, amount)
    if item.price > 0:
        quantity = min(amount / item.price, MAX_NUMBER)
        _add_to_mean(item.quantity, totals.log_quantity, PARAMS.quantity_prior, quantity)


@kernel
def _add_to_mean(item_mean: Ratio, site_log_mean: Ratio, prior_count: float, value: float) -> None:
    """One bulk order has a bounded effect, and an item that is truly dear shows it in a few."""
    if value > 0:
        ratios.add(site_log_mean, math.log(value), 1.0, PARAMS.factor_decay)
    limit = PARAMS.max_value_ratio * _estimate_mean(item_mean, site_log_mean, prior_count)
    ratios.add(item_mean, min(value, limit), 1.0, PARAMS.value_decay)
