"""Allocates all that a batch of events can need, so that it is applied whole or not at all."""

import numpy as np

from slatestream.events import Click, Event, Forget, Impression, Item, Merge, Purchase, Rating, User
from slatestream.limits import MAX_CATEGORIES, MAX_PROPERTIES
from slatestream.state.model_state import count_map_entries
from slatestream.state.schema.sizes import IMPRESSION_PAGE_SIZE, MAX_IMPRESSION_PAGES
from slatestream.state.schema.users import UNKNOWN_USER_ROW
from slatestream.state.tables import StateTables


def reserve_for_events(tables: StateTables, events: list[Event], items_expire: bool) -> None:
    """Raise `MemoryError` if the tables cannot grow by the most that `events` can add."""
    users: set[str] = set()
    items: set[str] = set()
    categories: set[str] = set()
    interaction_count = shown_count = digest_count = attribute_count = forget_count = 0
    properties: set[str] = set()
    statement_count = merge_count = 0
    for event in events:
        digest_count += event.id is not None
        if type(event) is Click or type(event) is Rating or type(event) is Purchase:
            users.add(event.user)
            items.add(event.item)
            interaction_count += 1
            if event.slate:
                shown_count, digest_count = shown_count + 1, digest_count + 1
        elif type(event) is Impression:
            users.add(event.user)
            items.update(event.items)
            shown_count, digest_count = shown_count + len(event.items), digest_count + 1
        elif type(event) is Item:
            items.add(event.item)
            categories.update(event.categories or ())
            properties.update(event.properties or ())
        elif type(event) is User:
            users.add(event.user)
            categories.update(event.likes or (), event.dislikes or ())
            attribute_count += len(event.attributes or ())
            statement_count += 1
        elif type(event) is Merge:
            users.update((event.user, event.source))
            merge_count += 1
        elif type(event) is Forget:
            forget_count += 1 + len(tables.get_alias_rows(tables.get_user_row(event.user)))

    user_rows = list(map(tables.get_user_row, users))
    if new_user_count := user_rows.count(UNKNOWN_USER_ROW):
        tables.users.reserve(new_user_count)
    if items_expire:  # a known item may expire, and return in a new row, at any event
        tables.items.reserve(len(events) + shown_count)
    elif new_items := items.difference(tables.items.rows_by_id):
        tables.items.reserve(len(new_items))
    if new_properties := properties.difference(tables.properties.rows_by_id):
        tables.properties.reserve(min(len(new_properties), MAX_PROPERTIES))
    if categories or attribute_count or forget_count or merge_count:
        tables.aliases.reserve(merge_count)
        tables.categories.reserve(len(categories.difference(tables.categories.rows_by_id)))
        tables.attributes.reserve(attribute_count)
        tables.forgotten_users.reserve(forget_count + merge_count)
    if digest_count:
        tables.retries.reserve(digest_count)
        last_page = (tables.totals["unsampled_sequence"] + shown_count) // IMPRESSION_PAGE_SIZE
        tables.impression_pages.extend_to(min(last_page + 1, MAX_IMPRESSION_PAGES))
    affinity_count = min(
        MAX_CATEGORIES * (interaction_count + shown_count + 2 * statement_count),
        (tables.categories.size + len(categories)) * len(users),
    )
    additions = (interaction_count, shown_count, affinity_count, interaction_count + shown_count)
    entry_counts = count_map_entries(tables.get_state(), np.array(user_rows, np.int64))
    for arena, count, added in zip(
        tables.users.arenas.values(), entry_counts, additions, strict=True
    ):
        arena.reserve_growth(count + added, len(users))
    tables.get_state()
