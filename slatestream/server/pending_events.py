"""The events that a replica has read and no checkpoint holds yet, by the user they belong to."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from slatestream import limits
from slatestream.engine.recommender import Recommender
from slatestream.events import Event, Forget, Item, Merge, digest_event
from slatestream.streams.batch import Origin

MAX_PENDING_PER_USER = 512


class ResolvedUser(NamedTuple):
    """The user that an id names once the pending events are applied."""

    user_id: str
    """The user's own id, which differs from an alias."""
    events: list[Event]
    """The `pending=` argument of a request for the id that was resolved."""
    exists: bool
    has_pending_forget: bool = False


class _Entry(NamedTuple):
    sequence_number: int
    origin: Origin
    event: Event


@dataclass(slots=True, eq=False)
class _User:
    user_id: str
    stored_ids: list[str] = field(default_factory=list)
    """The users in the engine that this one consists of."""
    entries: list[_Entry] = field(default_factory=list)


class PendingEvents:
    """Buffering costs little. Merges and forgets are replayed per request, for the linked ids."""

    def __init__(self, recommender: Recommender) -> None:
        self.count = 0
        self._recommender, self._sequence_numbers = recommender, count()
        self._entries: dict[str, list[_Entry]] = {}
        self._identity_entries: dict[str, list[_Entry]] = {}
        """Merges and forgets, which ordinary events must not displace."""
        self._links: defaultdict[str, set[str]] = defaultdict(set)
        """Connects the two ids of a pending merge, and an alias with its stored user."""

    def add(self, origin: Origin, event: Event) -> None:
        """Buffer an event, unless it is about an item."""
        if isinstance(event, Item):
            return
        entries = self._identity_entries if isinstance(event, Merge | Forget) else self._entries
        if event.user not in entries:
            entries[event.user] = []
            self._link_stored_user(event.user)
        entries[event.user].append(_Entry(next(self._sequence_numbers), origin, event))
        self._link_merged_ids(event)
        self.count += 1

    def retain(self, recommender: Recommender, is_pending: Callable[[Origin], bool]) -> None:
        """Drop the events that `recommender` now holds."""
        self._recommender, self.count = recommender, 0
        self._links.clear()
        for entries_by_id in (self._entries, self._identity_entries):
            for user_id, entries in list(entries_by_id.items()):
                entries[:] = [entry for entry in entries if is_pending(entry.origin)]
                self.count += len(entries)
                if entries:
                    self._link_stored_user(user_id)
                else:
                    del entries_by_id[user_id]
        for entries in self._identity_entries.values():
            for entry in entries:
                self._link_merged_ids(entry.event)

    def resolve_user(self, user_id: str) -> ResolvedUser:
        """Return the user that `user_id` names, with their latest pending events."""
        stored_id = self._recommender.get_user_id(user_id)
        if not self.count:
            return ResolvedUser(stored_id or user_id, [], stored_id is not None)
        ids = self._find_linked_ids({user_id, stored_id or user_id})
        entries = sorted(
            entry
            for entries_by_id in (self._entries, self._identity_entries)
            for linked_id in ids
            for entry in entries_by_id.get(linked_id, ())[-MAX_PENDING_PER_USER:]
        )
        if self._identity_entries.keys().isdisjoint(ids):
            events = [entry.event for entry in entries[-MAX_PENDING_PER_USER:]]
            return ResolvedUser(stored_id or user_id, events, stored_id is not None)
        users, forget_times = self._replay_entries(ids, entries)
        user = users.get(user_id) or _User(user_id)
        # The engine starts from the stored user of `user_id`. These events correct that.
        corrections: list[Event] = [
            Merge(user=other_id, source=other_id, time=entries[-1].event.time)
            for other_id in user.stored_ids
            if other_id != stored_id
        ]
        if stored_id and stored_id not in user.stored_ids:
            corrections.insert(0, Forget(user=user_id, time=limits.MIN_TIME))
        events = [entry.event for entry in sorted(user.entries)[-MAX_PENDING_PER_USER:]]
        return ResolvedUser(
            user.user_id, corrections + events, user_id in users, user_id in forget_times
        )

    def _link_stored_user(self, user_id: str) -> None:
        self._link_ids(user_id, self._recommender.get_user_id(user_id) or user_id)

    def _link_merged_ids(self, event: Event) -> None:
        if type(event) is Merge:
            self._link_ids(event.user, event.source)
            self._link_stored_user(event.source)

    def _link_ids(self, first_id: str, second_id: str) -> None:
        if first_id != second_id:
            self._links[first_id].add(second_id)
            self._links[second_id].add(first_id)

    def _find_linked_ids(self, ids: set[str]) -> set[str]:
        unvisited = list(ids)
        while unvisited:
            new_ids = self._links.get(unvisited.pop(), set()) - ids
            ids |= new_ids
            unvisited += new_ids
        return ids

    def _replay_entries(
        self, ids: set[str], entries: list[_Entry]
    ) -> tuple[dict[str, _User], dict[str, float]]:
        """Return each id's user and the time of its `forget`, as the learner will have them."""
        recommender, users = self._recommender, dict[str, _User]()
        for user_id in ids:
            if stored_id := recommender.get_user_id(user_id):
                users[user_id] = users.setdefault(stored_id, _User(stored_id, [stored_id]))
        forget_times, digests = dict[str, float](), set[int]()
        for entry in entries:
            event = entry.event
            digest, time = digest_event(event), event.time or 0.0
            if isinstance(event, Item) or digest in digests or recommender.get_drop_reason(event):
                continue
            is_late = any(time < forget_times.get(n, -math.inf) for n in list_user_ids(event))
            if is_late and type(event) is not Forget:
                continue
            digests |= {digest} - {0}
            user = users.setdefault(event.user, _User(event.user))
            if type(event) is Forget:
                for user_id in _list_ids(users, user):
                    forget_times[user_id] = max(time, forget_times.get(user_id, time))
                    del users[user_id]
            elif type(event) is Merge:
                source = users.get(event.source)
                if source and source is not user and source.user_id == event.source:
                    user.stored_ids += source.stored_ids
                    user.entries += source.entries
                    users |= dict.fromkeys(_list_ids(users, source), user)
                users[event.source] = user
            else:
                user.entries.append(entry)
        return users, forget_times


def list_user_ids(event: Event) -> tuple[str, ...]:
    """Return the user ids that an event names."""
    if isinstance(event, Item):
        return ()
    return (event.user, event.source) if type(event) is Merge else (event.user,)


def _list_ids(users: dict[str, _User], user: _User) -> list[str]:
    return [user_id for user_id, other in users.items() if other is user]
