"""Tracks the ids that `merge` events join, by the same rules as the engine."""

from slatestream.events import Merge


class Aliases:
    """Maps each merged id to its user's own id, under which a model keeps that user's state."""

    def __init__(self) -> None:
        self._user_by_alias: dict[str, str] = {}
        self._aliases_by_user: dict[str, set[str]] = {}

    def resolve_id(self, user: str) -> str:
        """Return the user's own id, for any of their ids."""
        return self._user_by_alias.get(user, user)

    def merge_ids(self, event: Merge) -> str | None:
        """Return the user who must take over the state of `event.source`, if anyone must.

        A source that is already another user's alias, as on a shared device, brings none along.
        """
        user, source = self.resolve_id(event.user), event.source
        if user == self.resolve_id(source):
            return None
        if earlier_user := self._user_by_alias.get(source):
            self._aliases_by_user[earlier_user].remove(source)
        moved_ids = {source, *self._aliases_by_user.pop(source, ())}
        self._user_by_alias |= dict.fromkeys(moved_ids, user)
        self._aliases_by_user.setdefault(user, set()).update(moved_ids)
        return None if earlier_user else user

    def forget_ids(self, user: str) -> str:
        """Remove all of a user's aliases, and return the user's own id."""
        user = self.resolve_id(user)
        for alias in self._aliases_by_user.pop(user, ()):
            del self._user_by_alias[alias]
        return user
