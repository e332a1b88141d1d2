"""Applies `merge` and `forget`, the events that concern all of a user's ids."""

from slatestream.engine.admission import Admission
from slatestream.events import Forget, Merge
from slatestream.models import merging
from slatestream.state import expiry
from slatestream.state.tables import StateTables


def merge_ids(tables: StateTables, event: Merge) -> int:
    """Make `source` an alias of `user`, and return that user's row.

    A source that is already another user's alias, as on a shared device, brings no history along,
    and stays so if that merge is the later one.
    """
    users, aliases = tables.users, tables.aliases
    row, source_row = tables.get_user_row(event.user), users.rows_by_id.get(event.source)
    alias = aliases.rows_by_id.get(event.source)
    is_outdated = alias is not None and event.time < aliases.rows["merged_at"][alias]
    if is_outdated or event.source == event.user or (row and row == source_row):
        return row or users.find_or_add(event.user)
    if source_row and row:
        user_id = users.ids[row]
        row, freed_row = merging.merge_users(tables, users, [row, source_row])
        for moved_alias in tables.get_alias_rows(freed_row):
            _link_alias(tables, moved_alias, row)
        users.free([freed_row])
        users.rename(row, user_id)
    elif source_row:
        users.rename(row := source_row, event.user)
    else:
        if earlier_row := tables.get_user_row(event.source):
            _unlink_alias(tables, aliases.rows_by_id[event.source], earlier_row)
        row = row or users.find_or_add(event.user)
    aliases.write(alias := aliases.find_or_add(event.source), merged_at=event.time)
    _link_alias(tables, alias, row)
    return row


def list_ids(tables: StateTables, row: int) -> list[str]:
    """Return a user's own id, and then their aliases."""
    aliases = sorted(tables.aliases.ids[alias] for alias in tables.get_alias_rows(row))
    return [tables.users.ids[row], *aliases]


def forget_ids(tables: StateTables, admission: Admission, event: Forget) -> None:
    row = tables.get_user_row(event.user)
    for user_id in list_ids(tables, row) if row else [event.user]:
        admission.add_tombstone(user_id, event.time)
    if row:
        expiry.remove_users(tables, [row])


def forget_late_source(tables: StateTables, admission: Admission, event: Merge) -> None:
    """Forget the source of a merge that came after its user's `forget`, if it is idle since."""
    forgotten_at, row = admission.get_forget_time(event.user), tables.get_user_row(event.source)
    if forgotten_at is None or (event.time or 0.0) >= forgotten_at:
        return
    is_own_id = tables.users.ids[row] == event.source and not tables.get_alias_rows(row)
    if is_own_id and tables.users.rows["last_event_time"][row] < forgotten_at:
        forget_ids(tables, admission, Forget(user=event.source, time=forgotten_at))


def _link_alias(tables: StateTables, alias: int, user_row: int) -> None:
    tables.aliases.write(
        alias, user=user_row, next_alias=tables.users.rows["first_alias"][user_row]
    )
    tables.users.write(user_row, first_alias=alias + 1)


def _unlink_alias(tables: StateTables, alias: int, user_row: int) -> None:
    rows, link = tables.get_alias_rows(user_row), tables.aliases.rows["next_alias"][alias]
    if index := rows.index(alias):
        tables.aliases.write(rows[index - 1], next_alias=link)
    else:
        tables.users.write(user_row, first_alias=link)
