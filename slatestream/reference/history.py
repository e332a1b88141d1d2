"""The in-memory log of the events that a reference model has received."""

from array import array
from math import nan

import numpy as np

from slatestream.events import Click, Item, Merge, Rating
from slatestream.reference.aliases import Aliases
from slatestream.reference.data import MAX_RATING, IntArray, Interactions

_FORGOTTEN_USER = -1


class History:
    """Stores every click and rating, and assigns user and item indices in order of arrival."""

    def __init__(self, rating_scale: float) -> None:
        self.user_indices: dict[str, int] = {}
        self._aliases = Aliases()
        self.item_indices: dict[str, int] = {}
        self.item_ids: list[str] = []
        self.hidden_items: set[int] = set()
        self.item_counts = array("f")  # the number of clicks and ratings, by item index
        self.latest_time = 0.0
        self._rating_multiplier = MAX_RATING / rating_scale
        self._rows_by_user: list[array[int]] = []  # row indices into the four columns below
        self._users, self._items = array("q"), array("q")
        self._times, self._ratings = array("d"), array("f")

    def __len__(self) -> int:
        return len(self._users)

    def add_interaction(self, event: Click | Rating) -> None:
        user_id = self._aliases.resolve_id(event.user)
        user = self.user_indices.setdefault(user_id, len(self._rows_by_user))
        item = self._get_or_add_item(event.item)
        if user == len(self._rows_by_user):
            self._rows_by_user.append(array("q"))
        self._rows_by_user[user].append(len(self))
        self.item_counts[item] += 1
        self.latest_time = self.latest_time if event.time is None else event.time
        self._users.append(user)
        self._items.append(item)
        self._times.append(self.latest_time)
        self._ratings.append(
            event.value * self._rating_multiplier if isinstance(event, Rating) else nan
        )

    def update_item(self, event: Item) -> None:
        """Register the item, and apply the event's `hidden` flag if it has one."""
        item = self._get_or_add_item(event.item)
        if event.hidden is not None:
            (self.hidden_items.add if event.hidden else self.hidden_items.discard)(item)

    def get_user_index(self, user: str) -> int | None:
        """Return the index of the user that has this id or alias, or None if there is none."""
        return self.user_indices.get(self._aliases.resolve_id(user))

    def merge_users(self, event: Merge) -> None:
        """Give the events of `event.source` to `event.user`, in their order of arrival."""
        user = self._aliases.merge_ids(event)
        if user is None or (source_index := self.user_indices.pop(event.source, None)) is None:
            return
        if (index := self.user_indices.setdefault(user, source_index)) != source_index:
            source_rows, self._rows_by_user[source_index] = (
                self._rows_by_user[source_index],
                array("q"),
            )
            self._rows_by_user[index] = array("q", sorted(self._rows_by_user[index] + source_rows))
            for row in source_rows:
                self._users[row] = index

    def forget_user(self, user: str) -> None:
        """Exclude the events of `user` from later reads. The user's index is not reused."""
        if (user := self._aliases.forget_ids(user)) in self.user_indices:
            rows = self._rows_by_user[self.user_indices.pop(user)]
            while rows:
                self._users[rows.pop()] = _FORGOTTEN_USER

    def get_user_events(self, user: str) -> Interactions:
        """Return the events of `user`. The result is empty for an unknown user."""
        rows = () if (index := self.get_user_index(user)) is None else self._rows_by_user[index]
        return self._gather_rows(np.array(rows, np.int64))

    def get_events_since(self, start_row: int) -> Interactions:
        """Return the events from `start_row` onwards, except those of forgotten users."""
        events = self._gather_rows(np.arange(start_row, len(self)))
        return events[events.users != _FORGOTTEN_USER]

    def _get_or_add_item(self, item: str) -> int:
        if item not in self.item_indices:
            self.item_indices[item] = len(self.item_ids)
            self.item_ids.append(item)
            self.item_counts.append(0)
        return self.item_indices[item]

    def _gather_rows(self, rows: IntArray) -> Interactions:
        return Interactions(
            np.asarray(self._users)[rows],
            np.asarray(self._items)[rows],
            np.asarray(self._times)[rows],
            np.asarray(self._ratings)[rows],
            n_users=len(self._rows_by_user),
            n_items=len(self.item_ids),
        )
