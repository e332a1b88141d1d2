"""Turns parsed events into actions, and drives the kernels and the trainer over them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slatestream.config import Settings
from slatestream.engine import actions, capacity, identities, item_properties
from slatestream.engine.admission import Admission
from slatestream.engine.catalogue import Catalogue
from slatestream.engine.results import Attribution
from slatestream.engine.workspaces import WorkspacePool
from slatestream.events import (
    Click,
    Event,
    Forget,
    Impression,
    Item,
    Merge,
    Purchase,
    Rating,
    User,
    parse_events,
)
from slatestream.jit import RawArray, get_dtype
from slatestream.logs.frames import convert_to_events, is_frame
from slatestream.models import item_updates, merging, updates
from slatestream.models.actions import Action
from slatestream.models.embeddings import projection
from slatestream.models.embeddings.training import Trainer
from slatestream.models.reranking import priors
from slatestream.state import expiry, profiles
from slatestream.state.tables import StateTables
from slatestream.state.user_table import UserTable

_OVERLAY_ROWS = (1, 2)  # for the user whose pending events are applied, and one who is merged in
_EVENTS_PER_FLUSH = 8_192
_ACTION_DTYPE = get_dtype(Action)


class Ingestion:
    """The only writer of the shared state."""

    def __init__(self, tables: StateTables, workspaces: WorkspacePool, settings: Settings) -> None:
        self._tables, self._workspaces, self._settings = tables, workspaces, settings
        self.catalogue = Catalogue(tables, settings.text_model)
        self.admission = Admission(tables, settings.retry_window, self._flush)
        self._trainer = Trainer(tables)
        self._queued_actions = bytearray()
        self._attributions: list[Attribution] | None = None
        self._has_expiry = bool(settings.user_expiry or settings.item_expiry)

    def initialize_weights(self) -> None:
        """Give a new state its first weights, and a loaded one the priors of new features."""
        tables = self._tables
        if not tables.count_rows("network"):
            updates.initialize_rankers(tables.get_state(), 0.0)
            tables.network.write(
                0, parameters=projection.initialize_parameters(self._settings.seed)
            )
            tables.totals_table.edit(0)
        elif not tables.rankers.rows["ctr_weights"]["variance"].all():
            updates.initialize_rankers(tables.get_state(), 1.0)
        updates.refresh_category_totals(tables.get_state())

    def parse_events(self, events: Any, arrival: float | None = None) -> list[Event]:
        """Validate a list or a data frame of events."""
        if type(events) is not list and is_frame(events):
            events = convert_to_events(events)
        return parse_events(events, rating_scale=self._settings.rating_scale, arrival=arrival)

    def learn_events(self, events: list[Event], attributions: list[Attribution] | None) -> int:
        """Apply events in order, append to `attributions`, and return how many were applied."""
        tables, settings, admit = self._tables, self._settings, self.admission.admit
        vectors = self._prepare_batch(events)
        self._attributions = attributions
        users, items = tables.users.rows_by_id, tables.items.rows_by_id
        queued = self._queued_actions
        event_count = first_count = tables.totals["event_count"].item()
        period = expiry.EVENTS_PER_SWEEP if self._has_expiry else _EVENTS_PER_FLUSH
        next_flush_count = first_count - first_count % period + period
        expiry_time = expiry.get_due_time(tables, settings)
        for event in events:
            if not admit(event):
                if type(event) is Merge:
                    self._flush()
                    identities.forget_late_source(tables, self.admission, event)
                continue
            if type(event) is Click or type(event) is Rating or type(event) is Purchase:
                user_row = users.get(event.user) or self._find_or_add_user(event.user)
                item_row = items[event.item] if event.item in items else self._add_item(event.item)
                scenario = self._find_scenario(event.slate) if event.slate else 0
                queued += actions.pack_interaction(event, user_row, item_row, scenario)
            else:
                self._apply_other_event(event, vectors.get(id(event)))
            event_count += 1
            is_period_end = event_count == next_flush_count
            if is_period_end or event.time >= expiry_time:  # type: ignore[operator]
                self._flush()
                next_flush_count += period * is_period_end
                if self._has_expiry:
                    expiry.expire_idle(tables, settings)
                    expiry_time = expiry.get_due_time(tables, settings)
                    if is_period_end:
                        expiry.purge_tombstoned(tables)
        self._flush()
        self._attributions = None
        tables.totals_table.write(0, event_count=event_count)
        return int(event_count - first_count)

    def apply_pending_events(self, user_id: str, events: list[Event]) -> int:
        """Copy a user to the overlay, apply events that change nothing else, and return its row."""
        tables, queued, row = self._tables, self._queued_actions, _OVERLAY_ROWS[0]
        overlay, items = tables.overlay_users, tables.items.rows_by_id
        copied_rows = {tables.get_user_row(user_id)}
        overlay.import_rows([row], tables.users.export_rows([*copied_rows]))
        for event in events:
            if isinstance(event, (Click, Rating)) and event.item in items:
                queued += actions.pack_interaction(event, row, items[event.item], 0)
            elif type(event) is Impression:
                item_rows = [items[item] for item in event.items if item in items]
                queued += actions.pack_impression(event, row, item_rows, 0)
            elif type(event) is User:
                self._flush(overlay)
                self._update_profile(event, overlay, row)
            elif type(event) is Merge:
                self._flush(overlay)
                row = self._merge_into_overlay(event, user_id, row, copied_rows)
            elif type(event) is Forget:
                queued.clear()
                overlay.free([row])
        self._flush(overlay)
        return row

    def _merge_into_overlay(
        self, event: Merge, user_id: str, row: int, copied_rows: set[int]
    ) -> int:
        tables, overlay = self._tables, self._tables.overlay_users
        merged_rows = {
            tables.get_user_row(event.user),
            tables.users.rows_by_id.get(event.source, 0),
        }
        if (
            user_id == event.source
            and copied_rows.isdisjoint(merged_rows - {0})
            and any(copied_rows)
        ):
            overlay.free([row])  # the id passes from one user to another
        for stored_row in sorted(merged_rows - copied_rows - {0}):
            spare_row = sum(_OVERLAY_ROWS) - row
            overlay.import_rows([spare_row], tables.users.export_rows([stored_row]))
            row, _ = merging.merge_users(tables, overlay, [row, spare_row])
            copied_rows.add(stored_row)
        return row

    def _prepare_batch(self, events: list[Event]) -> dict[int, Sequence[float]]:
        """Do all that may fail before any event is applied, and return the items' vectors."""
        item_properties.validate_properties(self._tables, events)
        vectors = self.catalogue.compute_vectors(events)
        capacity.reserve_for_events(self._tables, events, bool(self._settings.item_expiry))
        self._workspaces.get_workspace()
        self._trainer.prepare(len(events))
        return vectors

    def _apply_other_event(self, event: Event, vector: Sequence[float] | None) -> None:
        tables = self._tables
        if type(event) is Impression:
            item_rows = list(map(self._find_or_add_item, event.items))
            user_row, scenario = (
                self._find_or_add_user(event.user),
                self._find_scenario(event.slate),
            )
            self._queued_actions += actions.pack_impression(event, user_row, item_rows, scenario)
        elif type(event) is Item:
            if self.catalogue.affects_earlier_events(event, vector is not None):
                self._flush()
            row = self._find_or_add_item(event.item)
            self.catalogue.update_item(event, row, vector)
            self._queued_actions += actions.pack_item(event, row)
        elif type(event) is User:
            self._flush()
            self._update_profile(event, tables.users, self._find_or_add_user(event.user))
        elif type(event) is Merge:
            self._flush()
            self._queued_actions += actions.pack_user(
                event, identities.merge_ids(tables, event), ()
            )
        elif type(event) is Forget:
            self._flush()
            identities.forget_ids(tables, self.admission, event)

    def _find_or_add_user(self, user_id: str) -> int:
        return self._tables.get_user_row(user_id) or self._tables.users.add(user_id)

    def _find_scenario(self, slate_id: str) -> int:
        """Return the row of the scenario whose name begins a slate id, or 0."""
        name = slate_id.partition(":")[0]
        return self._tables.scenarios.find_or_add(name) if name in self._settings.scenarios else 0

    def _find_or_add_item(self, item_id: str) -> int:
        row = self._tables.items.rows_by_id.get(item_id)
        return self._add_item(item_id) if row is None else row

    def _add_item(self, item_id: str) -> int:
        if self._tables.items.has_free_rows:
            self._flush()  # queued actions must still find the row that is reused hidden
        return self.catalogue.add_item(item_id)

    def _update_profile(self, event: User, users: UserTable, row: int) -> None:
        tables, is_learned = self._tables, users is self._tables.users
        categories = tables.categories
        find_category = categories.find_or_add if is_learned else categories.rows_by_id.get
        withdrawn: list[int] = []
        statements: list[tuple[int, int]] = []
        for names, sign in ((event.likes, profiles.LIKE), (event.dislikes, profiles.DISLIKE)):
            if names is not None:
                withdrawn += profiles.get_stated_categories(users, row, [sign])
                statements += [(c, sign) for c in map(find_category, names) if c is not None]
        if event.attributes is not None:
            profiles.set_attributes(tables, users, row, event.attributes)
        tables.totals["category_count"] = categories.size
        withdrawals = [(category, 0) for category in withdrawn]
        self._queued_actions += actions.pack_user(event, row, withdrawals + statements)
        if is_learned and withdrawn:
            self._flush()
            profiles.free_unused_categories(tables, withdrawn)

    def _flush(self, overlay: UserTable | None = None) -> None:
        """Apply the queued actions: to the state, or to the `overlay` users alone."""
        if not self._queued_actions:
            return
        tables, workspace = self._tables, self._workspaces.get_workspace()
        batch = np.frombuffer(self._queued_actions.copy(), _ACTION_DTYPE)
        users = overlay or tables.users
        self._queued_actions.clear()
        index = 0
        while index < len(batch):
            index, slot_counts, is_step_due = updates.apply_actions(
                tables.get_state(users), workspace, batch, index, overlay is None
            )
            if any(slot_counts):
                for arena, slot_count in zip(users.arenas.values(), slot_counts, strict=True):
                    arena.reserve(slot_count)
            if is_step_due:
                item_updates.refresh_items(tables.get_state(), workspace, self._trainer.take_step())
                priors.refresh_if_due(tables, self._settings.prior)
        if self._attributions is not None:
            self._attributions += self._read_attributions(batch)

    def _read_attributions(self, batch: RawArray) -> list[Attribution]:
        users, items, attributions = self._tables.users.ids, self._tables.items.ids, []
        outputs = ["labeled_slate", "labeled_time", "credited_slate", "credited_time", "amount"]
        joined = batch[(batch["labeled_slate"] | batch["credited_slate"]) != 0]
        for user, item, *click, slate, time, amount in joined[["user", "item", *outputs]].tolist():
            if click[0]:
                attributions.append(Attribution(users[user], items[item], *click))
            if slate:
                value = max(amount, 0.0)
                attributions.append(Attribution(users[user], items[item], slate, time, value))
        return attributions
