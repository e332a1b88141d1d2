"""What users state of themselves: attributes, likes and dislikes.

These may be personal text. An attribute is stored as a digest, and both it and a category that
no item has are freed with their last user.
"""

from collections.abc import Collection, Iterable

import xxhash

from slatestream.jit import entry, kernel
from slatestream.limits import MAX_ATTRIBUTES
from slatestream.state import hash_map
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.users import UserRecord
from slatestream.state.tables import StateTables
from slatestream.state.user_table import UserTable

LIKE, DISLIKE = 1, -1
_MIN_ANONYMOUS_GROUP = 50  # users of an attribute; in a smaller group its items can identify one


@kernel
def set_statement(
    state: ModelState, user: UserRecord, category: int, sign: int, updates_shared_state: bool
) -> None:
    """Record a stated `LIKE` or `DISLIKE` of a category, or withdraw it with a `sign` of 0."""
    affinity = hash_map.find_or_add(state.category_affinities, user.category_affinities, category)
    if updates_shared_state:
        change = (sign != 0) - (affinity.stated_sign != 0)
        edit(state.categories[category]).statement_count += change
    affinity.stated_sign = sign
    user.stated_at_interaction, user.has_stated = user.interaction_count, True


def get_stated_categories(
    users: UserTable, row: int, signs: Collection[int] = (LIKE, DISLIKE)
) -> list[int]:
    """Return the rows of the categories that a user has stated with one of `signs`."""
    affinities = users.get_entries("category_affinities", row)
    return [key - 1 for key, sign in affinities[["key", "stated_sign"]].tolist() if sign in signs]


def set_attributes(
    tables: StateTables, users: UserTable, row: int, attributes: dict[str, str]
) -> None:
    """Replace a user's attributes. An overlay user gets only those that others hold."""
    digests = [xxhash.xxh3_64_hexdigest(repr(pair).encode()) for pair in sorted(attributes.items())]
    groups = tables.attributes
    if users is tables.users:
        old_rows, new_rows = _get_attributes(tables, row), list(map(groups.find_or_add, digests))
        for added_row in set(new_rows) - set(old_rows):
            groups.edit(added_row)["user_count"] += 1
        _remove_attributes(tables, row, set(old_rows) - set(new_rows))
    else:
        new_rows = [groups.rows_by_id[digest] for digest in digests if digest in groups.rows_by_id]
    padding = [0] * (MAX_ATTRIBUTES - len(new_rows))
    users.write(row, attributes=new_rows + padding, attribute_count=len(new_rows))


def merge_attributes(tables: StateTables, users: UserTable, row: int, other_row: int) -> None:
    """Give a user the attributes of another, who is about to be freed, if that one has any."""
    kept, other = users.edit(row), users.rows[other_row]
    if other["attribute_count"]:
        if users is tables.users:
            old_rows, new_rows = _get_attributes(tables, row), _get_attributes(tables, other_row)
            for shared_row in set(old_rows) & set(new_rows):
                tables.attributes.edit(shared_row)["user_count"] -= 1
            _remove_attributes(tables, row, set(old_rows) - set(new_rows))
        kept["attributes"], kept["attribute_count"] = other["attributes"], other["attribute_count"]


def remove_profile(tables: StateTables, row: int) -> None:
    """Take a user, who is about to be freed, out of the shared attributes and categories."""
    _remove_attributes(tables, row, _get_attributes(tables, row))
    if tables.users.rows["has_stated"][row]:
        categories = get_stated_categories(tables.users, row)
        for category in categories:
            tables.categories.edit(category)["statement_count"] -= 1
        free_unused_categories(tables, categories)


def free_unused_attributes(tables: StateTables, rows: Iterable[int]) -> None:
    """Free those of `rows` that no user holds."""
    groups, user_counts = tables.attributes, tables.attributes.rows["user_count"]
    groups.free([row for row in set(rows) if groups.ids[row] and not user_counts[row]])


def free_unused_categories(tables: StateTables, rows: Iterable[int]) -> None:
    """Free those of `rows` that no item has had, and that no user states."""
    categories = tables.categories
    has_items, statement_counts = categories.rows["has_items"], categories.rows["statement_count"]
    unused_rows = (row for row in set(rows) if not (has_items[row] or statement_counts[row]))
    categories.free([row for row in unused_rows if categories.ids[row]])


def _get_attributes(tables: StateTables, row: int) -> list[int]:
    user = tables.users.rows[row]
    rows: list[int] = user["attributes"][: user["attribute_count"]].tolist()
    return rows


def _remove_attributes(tables: StateTables, user_row: int, attribute_rows: Iterable[int]) -> None:
    for attribute_row in attribute_rows:
        _leave_group(tables.get_state(), user_row, attribute_row)
        free_unused_attributes(tables, [attribute_row])


@entry
def _leave_group(state: ModelState, user_row: int, attribute_row: int) -> None:
    group, user = edit(state.attributes[attribute_row]), state.users[user_row]
    group.user_count -= 1
    if group.user_count >= _MIN_ANONYMOUS_GROUP:
        return
    for slot in range(len(group.keys)):
        if hash_map.find(state.seen_items, user.seen_items, group.keys[slot]).key:
            group.total = max(group.total - group.weights[slot], 0)
            group.keys[slot], group.weights[slot] = 0, 0
