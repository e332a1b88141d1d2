"""Finds whom a request is for, and when."""

from collections.abc import Sequence

from slatestream.engine.ingestion import Ingestion
from slatestream.engine.options import Id, SlateOptions
from slatestream.engine.requests import UserRef, validate_id, validate_ids, validate_time
from slatestream.events import Click, Item
from slatestream.state.schema.sizes import MAX_HISTORY_LENGTH
from slatestream.state.tables import StateTables


class Visitors:
    def __init__(self, tables: StateTables, ingestion: Ingestion) -> None:
        self._tables, self._ingestion = tables, ingestion

    def find_user(self, user_id: str, time: float | None) -> UserRef:
        """The default `time` is the watermark, or the user's latest event if that is later."""
        users, row = self._tables.users, self._tables.get_user_row(user_id)
        if time is None:
            time = float(self._tables.watermark["time"])
            if last_active_at := users.rows["last_active_at"].item(row):
                time = max(time, last_active_at)
        return UserRef(users.ids[row] or user_id, row, time)

    def resolve_user(
        self, user: Id | None, options: SlateOptions, basket: Sequence[str] = ()
    ) -> UserRef:
        """Find the user, or make an overlay of them if the request brings events of its own."""
        user_id = "" if user is None else validate_id("user", user)
        time = options.get("time")
        user_ref = self.find_user(user_id, None if time is None else validate_time(time))
        events, request_time = [], user_ref.time
        if pending := options.get("pending"):
            arrival = self.find_user(user_id, None).time
            events = self._ingestion.admission.filter_pending(
                self._ingestion.parse_events(pending, arrival)
            )
        if events and time is None:
            event_times = (event.time or 0.0 for event in events if not isinstance(event, Item))
            request_time = max([request_time, *event_times])
        if item_ids := validate_ids("history", options.get("history")):
            first_time = request_time - len(item_ids)  # a second apart, so that their order counts
            events += [
                Click(user="", item=item, time=first_time + n) for n, item in enumerate(item_ids)
            ]
        events += [
            Click(user="", item=item, time=request_time) for item in basket[-MAX_HISTORY_LENGTH:]
        ]
        if not events:
            return user_ref
        row = self._ingestion.apply_pending_events(user_id, events)
        return UserRef(user_ref.user_id, row, request_time, is_overlay=True)
