"""What is bought together, read from the log of the latest baskets.

A basket is a user's purchases of one session. Until the first purchase, a user's clicks of one
instant are one too, as in an order log that was read as clicks. For each held item h, the latest
baskets with h vote for their other items, each by its size, its age and how many held items it has:

    share(j | h) = Σ_{B ∋ h, j} w_B · held(B) / (Σ_{B ∋ h} w_B + s)
    score(j)     = Σ_h share(j | h)²
"""

import math
from typing import NamedTuple

from slatestream.jit import Array, kernel
from slatestream.models.actions import CLICK, PURCHASE, Action
from slatestream.models.statistics import sessions
from slatestream.state import interaction_log
from slatestream.state.dirty import edit
from slatestream.state.history import get_interaction
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import ItemRecord
from slatestream.state.schema.learning import LogEntry, Totals
from slatestream.state.schema.users import UserRecord
from slatestream.state.workspace import (
    MAX_BASKET_LINES,
    BasketVotes,
    clear_positions,
    get_position,
    set_position,
)


class Hyperparameters(NamedTuple):
    max_anchor_count: int = 16
    """The last held items whose baskets are read."""
    basket_count: int = 600
    """Baskets that are read for all of them together."""
    max_anchor_baskets: int = 256
    size_exponent: float = 0.75
    """w_B falls with this power of the basket's size."""
    half_weight_age: float = 100_000.0
    """Lines of all baskets after which w_B is half."""
    smoothing: float = 1.0
    """s."""
    horizons: tuple[float, float] = (10_000.0, 100_000.0)
    """Lines of all baskets over which an item's counts decay to 1/e."""


PARAMS = Hyperparameters()


@kernel
def record_line(state: ModelState, user: UserRecord, action: Action) -> None:
    """Add a purchase or a tied click to its basket. Call it before it joins the user's history."""
    last, gap = get_interaction(user, 0), abs(action.time - user.last_basket_at)
    has_basket = user.last_basket_sequence > 0
    if action.kind == PURCHASE:
        is_continued = has_basket and gap <= sessions.SESSION_GAP
        _add_line(state, user, action.item, not is_continued)
    elif action.kind == CLICK and state.totals.purchase_count == 0 and last.time == action.time:
        if last.feedback_weight == 0 or last.item == action.item:
            return
        if gap or not has_basket:
            _add_line(state, user, last.item, True)
        _add_line(state, user, action.item, False)
    else:
        return
    user.last_basket_at = action.time


@kernel
def get_line_count(item: ItemRecord, totals: Totals, horizon: int) -> float:
    """Return an item's decayed count of lines in baskets."""
    log_count = item.basket_log_counts[horizon] - totals.basket_sequence / PARAMS.horizons[horizon]
    return math.exp(max(log_count, -60)) if item.last_basket_sequence else 0.0


@kernel
def get_line_total(totals: Totals, horizon: int) -> float:
    """Return the sum of that over all items."""
    return PARAMS.horizons[horizon] * -math.expm1(
        -(totals.basket_sequence + 1) / PARAMS.horizons[horizon]
    )


@kernel
def count_votes(state: ModelState, held_items: Array[int], votes: BasketVotes) -> None:
    """List the items that are bought with `held_items`, and write the `score` of each."""
    clear_positions(votes.positions)
    votes.count = votes.basket_count = 0
    for item in held_items:
        votes.votes[_find_or_add_vote(votes, item)].is_held = True
    anchors = held_items[max(len(held_items) - PARAMS.max_anchor_count, 0) :]
    for anchor in anchors:
        basket_count = min(PARAMS.basket_count // len(anchors), PARAMS.max_anchor_baskets)
        scale = 1 / (_read_baskets(state, anchor, basket_count, votes) + PARAMS.smoothing)
        for vote in votes.votes[: votes.count]:
            share, vote.share = vote.share * scale, 0
            vote.score += share * share
            if share > vote.best_share:
                vote.best_share, vote.best_anchor = share, anchor


@kernel
def _add_line(state: ModelState, user: UserRecord, row: int, starts_basket: bool) -> None:
    item, totals = edit(state.items[row]), state.totals
    for horizon in range(2):
        log_count = math.log1p(get_line_count(item, totals, horizon))
        item.basket_log_counts[horizon] = (
            log_count + totals.basket_sequence / PARAMS.horizons[horizon]
        )
    interaction_log.append_basket_line(state, user, row, starts_basket)


@kernel
def _read_baskets(state: ModelState, anchor: int, basket_count: int, votes: BasketVotes) -> float:
    """Add the votes of an item's latest baskets to each `share`, and return Σ w_B."""
    log, newest = state.basket_log, state.totals.basket_sequence
    row = interaction_log.get_row(newest, state.items[anchor].last_basket_sequence)
    total_weight, age, last_basket = 0.0, -1, 0
    for _ in range(basket_count):
        if row == 0 or interaction_log.get_age(newest, row) <= age:
            break  # a link that leads forward in time points to an overwritten entry
        entry, age = log[row], interaction_log.get_age(newest, row)
        if entry.item_key and entry.sequence_id != last_basket:
            line_count, held_count = _list_lines(log, row, votes), 0
            for position in votes.lines[:line_count]:
                held_count += votes.votes[position].is_held
            weight = line_count**-PARAMS.size_exponent / (1 + age / PARAMS.half_weight_age)
            for position in votes.lines[:line_count]:
                votes.votes[position].share += weight * held_count
            total_weight, last_basket = total_weight + weight, entry.sequence_id
        row = entry.previous_of_item
    return total_weight


@kernel
def _list_lines(log: Array[LogEntry], start_row: int, votes: BasketVotes) -> int:
    """List the distinct items of the basket around one line, and return their count."""
    basket, count = log[start_row].sequence_id, 0
    votes.basket_count += 1
    for is_forward in (False, True):
        row = log[start_row].next if is_forward else start_row
        for _ in range(MAX_BASKET_LINES // 2):
            entry = log[row]
            if row == 0 or entry.sequence_id != basket:
                break
            if entry.item_key:
                position = votes.lines[count] = _find_or_add_vote(votes, entry.item_key - 1)
                count += votes.votes[position].basket_number != votes.basket_count
                votes.votes[position].basket_number = votes.basket_count
            row = entry.next if is_forward else entry.previous
    return count


@kernel
def _find_or_add_vote(votes: BasketVotes, item: int) -> int:
    position = get_position(votes.positions, item)
    if position < 0:
        position, votes.count = votes.count, votes.count + 1
        set_position(votes.positions, item, position)
        vote = votes.votes[position]
        vote.item, vote.is_held, vote.basket_number = item, False, 0
        vote.score = vote.share = vote.best_share = 0
    return position
