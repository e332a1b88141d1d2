"""The one engine behind the library, replay, HTTP and the Faust agents."""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from slatestream.config import Settings, parse_settings
from slatestream.engine.ingestion import Ingestion
from slatestream.engine.inspection import Inspection
from slatestream.engine.item_properties import validate_properties
from slatestream.engine.listings import Listings
from slatestream.engine.options import BatchOptions, Id, ListOptions, SlateOptions
from slatestream.engine.queries import Queries
from slatestream.engine.requests import (
    RequestParser,
    find_rows,
    validate_id,
    validate_ids,
    validate_time,
)
from slatestream.engine.results import Attribution, ItemView, Slate, Stats, UserView
from slatestream.engine.visitors import Visitors
from slatestream.engine.workspaces import WorkspacePool
from slatestream.errors import InputError
from slatestream.events import (
    Click,
    Event,
    Forget,
    Impression,
    Item,
    Merge,
    RawEvent,
    User,
    digest_event,
    digest_text,
)
from slatestream.models.reranking import priors
from slatestream.state import checkpoint
from slatestream.state.backends import file
from slatestream.state.checkpoint import Changes
from slatestream.state.model_state import LEARNED_REPEATS
from slatestream.state.schema.sizes import LATENT_DIM
from slatestream.state.schema.users import UNKNOWN_USER_ROW
from slatestream.state.tables import StateTables


class Recommender:
    """Learns from every event, and recommends slates. Takes the fields of `Settings`.

    >>> rec = Recommender(seed=0)
    >>> rec.learn([{"type": "click", "user": "ann", "item": "tea", "time": 0}])
    1
    >>> rec.recommend("bob").items
    ['tea']

    Threads may share one: each call holds a lock.
    """

    def __init__(self, **settings: Any) -> None:
        self._open(StateTables(), parse_settings(settings))

    def _open(self, tables: StateTables, settings: Settings) -> None:
        self.settings, self._tables = settings, tables
        self._workspaces = workspaces = WorkspacePool(tables)
        self._ingestion = Ingestion(tables, workspaces, settings)
        self._queries = Queries(tables, workspaces, settings.seed)
        self._listings = Listings(tables, workspaces, self._queries.search_index)
        self._visitors = Visitors(tables, self._ingestion)
        self._requests = RequestParser(tables, settings)
        self._inspection = Inspection(tables, workspaces, settings.rating_scale)
        self._lock = threading.RLock()  # guards the workspaces, and so every call
        self._write_lock = threading.RLock()  # excludes writers, while slates are still served
        kernel_settings = tables.settings[0]
        for name in (
            "seed",
            "rating_scale",
            "join_window",
            "purchase_window",
            "diffusion",
            "effort",
        ):
            kernel_settings[name] = getattr(settings, name)
        kernel_settings["repeats"] = (
            LEARNED_REPEATS if settings.repeats is None else settings.repeats
        )
        kernel_settings["has_adaptive_weights"] = settings.category_weights != "fixed"
        kernel_settings["has_personal_weights"] = settings.category_weights == "personal"
        kernel_settings["prior_kind"] = priors.get_prior_kind(settings.prior)
        self._ingestion.initialize_weights()
        self._queries.search_index.copy_changed_codes()

    def learn(
        self,
        events: Iterable[RawEvent] | Any,
        *,
        on_attribution: Callable[[Attribution], None] | None = None,
    ) -> int:
        """Apply a list or a data frame of events, and return how many were not dropped.

        An invalid event raises `EventError`, and then none is applied. The same holds for a
        `MemoryError` from tables that cannot grow. `on_attribution` is called, once all are
        applied, for each item of an impression that they labeled as clicked or bought.
        """
        parsed = self._ingestion.parse_events(events)
        attributions: list[Attribution] = []
        with self._write_lock, self._lock:
            applied_count = self._ingestion.learn_events(
                parsed, attributions if on_attribution else None
            )
            self._queries.search_index.copy_changed_codes()
        if on_attribution:
            for attribution in attributions:
                on_attribution(attribution)
        return applied_count

    def forget(self, user: Id) -> None:
        """Remove all that is stored under a user's id, and under the ids merged with it."""
        self.learn([Forget(user=validate_id("user", user))])

    def merge(self, user: Id, source: Id) -> None:
        """Make `source`, such as a visitor's id before a login, another id of `user`."""
        self.learn([Merge(user=validate_id("user", user), source=validate_id("source", source))])

    def recommend(
        self, user: Id | None = None, k: int | None = None, **options: Unpack[SlateOptions]
    ) -> Slate:
        """Return a slate of `k` items, or of all that are eligible. It changes no state.

        `user` is any id, or None for an anonymous visitor. `k` is 10, or the scenario's.
        """
        with self._lock:
            request = self._requests.parse(k, options, SlateOptions)
            user_ref = self._visitors.resolve_user(user, options)
            return self._queries.recommend(user_ref, request, options.get("explain", False))

    def recommend_many(
        self, users: Iterable[Id], k: int | None = None, **options: Unpack[BatchOptions]
    ) -> list[Slate]:
        """Return the slate that `recommend` would give each user, at a higher rate."""
        user_ids, time = validate_ids("users", users), options.get("time")
        with self._lock:
            request = self._requests.parse(k, options, BatchOptions)
            request_time = None if time is None else validate_time(time)
            user_refs = [self._visitors.find_user(user_id, request_time) for user_id in user_ids]
            return self._queries.recommend_many(user_refs, request)

    def recommend_complements(
        self,
        items: Iterable[Id],
        k: int | None = None,
        user: Id | None = None,
        **options: Unpack[SlateOptions],
    ) -> Slate:
        """Return what is bought together with `items`: one product, or a basket."""
        item_ids = list(dict.fromkeys(validate_ids("items", items)))
        with self._lock:
            basket = find_rows(self._tables.items.rows_by_id, item_ids)
            request = self._requests.parse(k, options, SlateOptions, basket=basket)
            user_ref = self._visitors.resolve_user(user, options, item_ids)
            return self._queries.recommend(user_ref, request, options.get("explain", False))

    def rerank(
        self,
        user: Id | None,
        items: Iterable[Id],
        k: int | None = None,
        **options: Unpack[SlateOptions],
    ) -> Slate:
        """Order the caller's own candidates, as `recommend` would. Unknown items come last."""
        item_ids = validate_ids("items", items)
        with self._lock:
            request = self._requests.parse(k, options, SlateOptions, default_k=len(item_ids))
            user_ref = self._visitors.resolve_user(user, options)
            return self._queries.rerank(user_ref, request, item_ids, options.get("explain", False))

    def similar(
        self,
        item: Id,
        k: int | None = None,
        *,
        user: Id | None = None,
        **options: Unpack[ListOptions],
    ) -> Slate:
        """Return the items most like one, by behaviour, categories and text."""
        with self._lock:
            request = self._requests.parse(k, options, ListOptions)
            user_row = self._visitors.resolve_user(user, {}).row
            return self._listings.find_similar(validate_id("item", item), user_row, request)

    def trending(
        self, k: int | None = None, *, user: Id | None = None, **options: Unpack[ListOptions]
    ) -> Slate:
        """Return the items chosen most in about the last thousand clicks and ratings.

        Unless repeats are allowed, those that `user` has clicked or rated are left out.
        """
        with self._lock:
            request = self._requests.parse(k, options, ListOptions)
            return self._listings.find_trending(self._visitors.resolve_user(user, {}).row, request)

    def filter_eligible(self, user: Id | None, items: Iterable[Id]) -> list[str]:
        """Return those of `items` that `recommend` could give `user`, in their given order."""
        with self._lock:
            user_row = self._visitors.resolve_user(user, {}).row
            return self._listings.filter_eligible(user_row, validate_ids("items", items))

    def has_learned(self, event_id: str) -> bool:
        """Return whether an event with this `id` was applied, and its retry would be recognized."""
        with self._lock:
            return self._tables.retries.has_id(digest_text(event_id))

    def get_drop_reason(self, event: Event) -> str | None:
        """Return why `learn` would drop a parsed event: "retry", "forgotten", or None."""
        with self._lock:
            return self._ingestion.admission.get_drop_reason(event, digest_event(event))

    def validate(self, events: list[Event]) -> None:
        """Raise `EventError` if a parsed event has a property that `learn` would refuse now."""
        with self._lock:
            validate_properties(self._tables, events)

    def get_user_id(self, user: str) -> str | None:
        """Return the id that `user` is merged into, or else `user`, or None if it is unknown."""
        with self._lock:
            return self._tables.users.ids[self._tables.get_user_row(user)] or None

    def predict(self, user: Id | None, item: Id) -> float:
        """Return the rating that this user is expected to give."""
        with self._lock:
            return self._inspection.predict_rating(user, item)

    def stats(self) -> Stats:
        """Return totals since the first event."""
        with self._lock:
            return self._inspection.get_stats()

    def user(self, user: Id) -> UserView | None:
        """Return a user's history and preferences, or None if the id is unknown."""
        with self._lock:
            return self._inspection.describe_user(user)

    def item(self, item: Id) -> ItemView | None:
        """Return an item's description, activity and click bias, or None if the id is unknown."""
        with self._lock:
            return self._inspection.describe_item(item)

    def search(self, text: str, k: int = 20) -> list[ItemView]:
        """Return the items whose title or id has the words of `text`, or contains it.

        Exact ids and titles come first, and otherwise the most chosen items.
        """
        with self._lock:
            return self._inspection.search_items(text, k)

    def diffusion(self) -> tuple[list[str], list[list[float]]]:
        """Return the main categories, and M[i][j]: the share of j's likers who like i too."""
        with self._lock:
            return self._inspection.get_diffusion_matrix()

    def vectors(self, items: Iterable[Id]) -> NDArray[np.float32]:
        """Return the learned state of each item, at unit length. An unknown item's is zero."""
        with self._lock:
            return self._inspection.get_unit_states(items)

    def user_vectors(self, users: Iterable[Id]) -> NDArray[np.float32]:
        """Return each user's query in the space of `vectors`, at unit length; zero if unknown."""
        user_ids = [validate_id("users", user) for user in users]
        vectors = np.zeros((len(user_ids), LATENT_DIM), np.float32)
        with self._lock:
            request = self._requests.parse(None, {}, SlateOptions)
            workspace = self._workspaces.get_workspace()
            for vector, user_id in zip(vectors, user_ids, strict=True):
                if (user := self._visitors.find_user(user_id, None)).row != UNKNOWN_USER_ROW:
                    vector[:] = self._queries.compute_query(workspace, user, request)[:LATENT_DIM]
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.divide(vectors, norms, out=vectors, where=norms > 0)

    def list_users(self) -> list[str]:
        """Return the id of every user, sorted, without the aliases that `merge` made."""
        with self._lock:
            return sorted(self._tables.users.rows_by_id)

    def list_items(self) -> list[str]:
        """Return the id of every item, sorted, hidden ones included."""
        with self._lock:
            return sorted(self._tables.items.rows_by_id)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state to one file, atomically."""
        with self._write_lock:
            file.write_file(self._tables, self.settings, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Resume from a saved file. A file that cannot be used raises `StateError`."""
        return cls._resume(*file.read_file(Path(path)), overrides)

    def changes(self, *, everything: bool = False) -> Changes:
        """Return the rows that changed since the last call, for an incremental checkpoint."""
        with self._write_lock:
            return checkpoint.collect(self._tables, self.settings, everything=everything)

    @classmethod
    def restore(cls, tables: Changes, **overrides: Any) -> Self:
        """Resume from all of a recommender's `changes`, merged so that the later rows win."""
        return cls._resume(*checkpoint.restore(tables), overrides)

    def apply(self, changes: Changes) -> None:
        """Bring a replica, which never learns by itself, up to date with the learner."""
        with self._write_lock, self._lock:
            checkpoint.overlay(self._tables, changes)
            self._queries.search_index.copy_changed_codes()

    def warm_up(self, *, training: bool = True) -> None:
        """Compile or load the kernels, the text model and, for `training`, torch, before use."""
        self._ingestion.catalogue.load_text_model()
        model = Recommender()
        clicks, context = range(64 if training else 2), {"a": "b"}
        model.learn([Click(user="u", item=str(n), time=float(n), context=context) for n in clicks])
        model.learn([Impression(user="u", slate="s", items=["0"], time=64.0)])
        model.learn([Item(item="0", properties={"a": 1})])
        model.recommend("v", filter={"a": 1}, explain=True)
        model.recommend(history=["0"])
        model.user_vectors(["u"])
        model.predict("u", "0")
        model.user("u")
        model.item("0")
        model.trending()
        model.similar("0")
        model.learn([User(user="u", likes=["c"], attributes={"a": "b"}, id="0")])
        model.learn([Click(user="v", item="0", time=64.0), Merge(user="u", source="v")])
        model.forget("u")
        model.restore(model.changes())

    @classmethod
    def _resume(
        cls, tables: StateTables, stored_values: dict[str, Any], overrides: dict[str, Any]
    ) -> Self:
        stored, settings = parse_settings(stored_values), parse_settings(stored_values | overrides)
        if settings.rating_scale != stored.rating_scale and tables.totals["rating_count"]:
            raise InputError(
                f"the state holds ratings on a rating_scale of {stored.rating_scale:g}"
            )
        if settings.text_model != stored.text_model and tables.totals["vector_length"]:
            raise InputError(f"the state holds vectors made with text_model={stored.text_model!r}")
        recommender = cls.__new__(cls)
        recommender._open(tables, settings)
        is_centrality = priors.get_prior_kind(settings.prior) == priors.CENTRALITY
        if settings.prior != stored.prior and is_centrality:
            priors.refresh_centrality(tables, settings.prior)
        return recommender
