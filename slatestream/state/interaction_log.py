"""Two rings whose entries are linked by user and by item: of interactions, and of baskets' lines.

An entry has a sequence number, and a ring's `newest` is that of its latest entry.
"""

from slatestream.jit import Array, kernel
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import ItemRecord
from slatestream.state.schema.learning import LogEntry
from slatestream.state.schema.sizes import LOG_CAPACITY
from slatestream.state.schema.users import UserRecord


@kernel
def get_row(newest: int, sequence: int) -> int:
    """Return the row of the entry with this sequence number, or 0 if it was overwritten."""
    return (sequence - 1) % LOG_CAPACITY + 1 if sequence > max(newest - LOG_CAPACITY, 0) else 0


@kernel
def get_age(newest: int, row: int) -> int:
    """Return how many entries were added after the one in `row`."""
    return (newest - row) % LOG_CAPACITY


@kernel
def append_interaction(state: ModelState, user: UserRecord, item: ItemRecord, row: int) -> None:
    """Add an interaction with the item in `row`, unless it repeats the user's last one."""
    log, newest = state.interaction_log, state.totals.log_sequence
    if log[get_row(newest, user.last_log_sequence)].item_key == row + 1:
        return
    entry = _add_entry(log, newest + 1, user.last_log_sequence, item.last_log_sequence)
    user.first_log_sequence = user.first_log_sequence or newest + 1
    entry.item_key, entry.sequence_id = row + 1, user.first_log_sequence
    state.totals.log_sequence = user.last_log_sequence = item.last_log_sequence = newest + 1


@kernel
def append_basket_line(state: ModelState, user: UserRecord, row: int, starts_basket: bool) -> None:
    """Add the item in `row` to the user's latest basket, or to a new one."""
    log, newest, item = state.basket_log, state.totals.basket_sequence + 1, edit(state.items[row])
    entry = _add_entry(log, newest, user.last_basket_sequence, item.last_basket_sequence)
    is_first = starts_basket or entry.previous == 0
    entry.item_key, entry.sequence_id = (
        row + 1,
        newest if is_first else log[entry.previous].sequence_id,
    )
    state.totals.basket_sequence = user.last_basket_sequence = item.last_basket_sequence = newest


@kernel
def erase(log: Array[LogEntry], newest: int, last_sequence: int) -> None:
    """Blank a user's entries, all but the links that lead on to other users'."""
    row = get_row(newest, last_sequence)
    while row:
        entry = edit(log[row])
        row = entry.previous
        entry.item_key = entry.previous = entry.next = entry.sequence_id = 0


@kernel
def join_chains(
    log: Array[LogEntry], newest: int, last_sequence: int, other_sequence: int, sequence_id: int
) -> int:
    """Link two users' entries in the order of the ring, and return the last one's sequence number.

    They all get `sequence_id`, unless that is 0.
    """
    row, other_row, later_row = get_row(newest, last_sequence), get_row(newest, other_sequence), 0
    while row or other_row:
        if other_row and (row == 0 or get_age(newest, other_row) < get_age(newest, row)):
            row, other_row = other_row, row
        entry = log[row]
        if entry.next != later_row or (sequence_id and sequence_id != entry.sequence_id):
            edit(entry).next, entry.sequence_id = later_row, sequence_id or entry.sequence_id
        if later_row and log[later_row].previous != row:
            edit(log[later_row]).previous = row
        later_row, row = row, entry.previous
    return max(last_sequence, other_sequence)


@kernel
def _add_entry(
    log: Array[LogEntry], sequence: int, user_sequence: int, item_sequence: int
) -> LogEntry:
    """Overwrite the oldest entry, and link it to the last ones of its user and its item."""
    row = get_row(sequence, sequence)
    entry = edit(log[row])
    if entry.next:
        edit(log[entry.next]).previous = 0
    entry.previous, entry.next = get_row(sequence, user_sequence), 0
    entry.previous_of_item = get_row(sequence, item_sequence)
    if entry.previous:
        edit(log[entry.previous]).next = row
    return entry
