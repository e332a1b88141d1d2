"""Runs validated requests against the state, and wraps each result as a `Slate`."""

import os
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain

import msgspec
import numpy as np
import xxhash

from slatestream.engine import explanations
from slatestream.engine.requests import (
    NO_ROWS,
    Request,
    UserRef,
    encode_unknown_item,
    find_rows,
)
from slatestream.engine.results import Slate
from slatestream.engine.workspaces import WorkspacePool
from slatestream.jit import RawArray, as_numpy
from slatestream.models import lookups, pipeline
from slatestream.models.retrieval.search import SearchIndex
from slatestream.models.trace import Trace
from slatestream.state.model_state import ModelState
from slatestream.state.tables import StateTables
from slatestream.state.workspace import MAX_PICKS, Workspace

_SLATES_PER_CALL = 64
_MIN_SLATES_PER_THREAD = 32
_MAX_THREADS = 16
_pack_time_and_count = struct.Struct("dq").pack


class Queries:
    def __init__(self, tables: StateTables, workspaces: WorkspacePool, seed: int) -> None:
        self._tables, self._workspaces, self._seed = tables, workspaces, seed
        self.search_index = SearchIndex(tables)

    def recommend(
        self, user: UserRef, request: Request, explain: bool, item_rows: RawArray | None = None
    ) -> Slate:
        """Return a slate from the whole catalogue, or from `item_rows` alone."""
        workspace = self._workspaces.get_workspace()
        slate, trace = self._make_slate(workspace, user, request, item_rows, explain)
        if trace is None:
            return slate
        greedy_request = request._replace(weights=request.weights._replace(exploration=0.0))
        greedy_slate, _ = self._make_slate(workspace, user, greedy_request, item_rows, False)
        reasons = explanations.explain_slate(self._tables.items, trace, set(greedy_slate.items))
        return msgspec.structs.replace(slate, reasons=reasons)

    def recommend_many(self, users: list[UserRef], request: Request) -> list[Slate]:
        """Return a slate for each user, sharing the work among the processor's cores."""

        def make_slates(thread_index: int, part: Sequence[UserRef]) -> list[Slate]:
            workspace = self._workspaces.get_workspace(thread_index)
            if self.search_index.is_used:
                return [self._make_slate(workspace, user, request, None, False)[0] for user in part]
            calls = batched(part, min(_SLATES_PER_CALL, MAX_PICKS // request.k), strict=False)
            return [s for call in calls for s in self._run_pipeline(workspace, call, request)[0]]

        core_count = os.process_cpu_count() or 1
        thread_count = min(len(users) // _MIN_SLATES_PER_THREAD, core_count, _MAX_THREADS)
        if thread_count < 2 or len(request.rules.cap_limits):  # its counts are one thread's
            return make_slates(0, users)
        parts = batched(users, -(-len(users) // thread_count), strict=False)
        with ThreadPoolExecutor(thread_count) as pool:
            return list(chain.from_iterable(pool.map(make_slates, range(thread_count), parts)))

    def rerank(self, user: UserRef, request: Request, item_ids: list[str], explain: bool) -> Slate:
        """Return the known items in the order of a slate, and then the unknown ones."""
        known, is_allowed = self._tables.items.rows_by_id, request.rules.is_allowed
        slate = self.recommend(user, request, explain, find_rows(known, item_ids))
        if len(is_allowed) and not is_allowed[-1]:
            return slate
        excluded_ids = set(request.excluded_ids)
        earlier_codes = set(np.frombuffer(request.earlier_codes, "<i4").tolist())
        unknown_ids = [
            name
            for name in dict.fromkeys(item_ids)
            if not (
                name in known or name in excluded_ids or encode_unknown_item(name) in earlier_codes
            )
        ][: request.k - len(slate.items)]
        if not unknown_ids:
            return slate
        items, order = slate.items + unknown_ids, list(range(len(slate.items) + len(unknown_ids)))
        codes = [*find_rows(known, slate.items).tolist(), *map(encode_unknown_item, unknown_ids)]
        end = len(order)
        for row, position in reversed(as_numpy(request.rules.pins).tolist()):
            if row in codes and position < request.k:  # the unknown items now count too
                order.remove(codes.index(row))
                order.insert(end := min(position, end - 1), codes.index(row))
        scores = slate.scores + [0.0] * len(unknown_ids)
        reasons = [*(slate.reasons or ()), *map(explanations.explain_unknown_item, unknown_ids)]
        return Slate(
            slate.id,
            [items[index] for index in order],
            [scores[index] for index in order],
            request.encode_cursor(np.array(codes, "<i4").tobytes()),
            [reasons[index] for index in order] if explain else None,
        )

    def compute_query(self, workspace: Workspace, user: UserRef, request: Request) -> RawArray:
        """Return the vector by which the search index is read for a user."""
        state, context = self._get_state(user), workspace.context
        lookups.compute_query(state, user.row, user.time, request.rules, context)
        return as_numpy(context.query)["vector"]

    def _get_state(self, user: UserRef) -> ModelState:
        return self._tables.get_state(self._tables.overlay_users if user.is_overlay else None)

    def _make_slate(
        self,
        workspace: Workspace,
        user: UserRef,
        request: Request,
        item_rows: RawArray | None,
        is_traced: bool,
    ) -> tuple[Slate, Trace | None]:
        mode = pipeline.SCAN if item_rows is None else pipeline.RERANK
        if item_rows is None and self.search_index.is_used:
            query_vector, mode = self.compute_query(workspace, user, request), pipeline.SEARCH
            item_rows = self.search_index.find_items(query_vector, request.k, request.rules)
        rows = NO_ROWS if item_rows is None else item_rows
        (slate,), trace = self._run_pipeline(workspace, (user,), request, mode, rows, is_traced)
        if mode == pipeline.SEARCH and len(slate.items) < request.k:
            (slate,), trace = self._run_pipeline(workspace, (user,), request, is_traced=is_traced)
        return slate, trace

    def _run_pipeline(
        self,
        workspace: Workspace,
        users: Sequence[UserRef],
        request: Request,
        mode: int = pipeline.SCAN,
        listed_rows: RawArray = NO_ROWS,
        is_traced: bool = False,
    ) -> tuple[list[Slate], Trace | None]:
        k = request.k
        state, requests = self._get_state(users[0]), as_numpy(workspace.requests)
        event_counts, identities = as_numpy(state.users)["event_count"], []
        for index, (user_id, row, time, _) in enumerate(users):
            identity = user_id.encode(errors="surrogatepass")
            identity += _pack_time_and_count(time, event_counts[row])
            identities.append(identity)
            requests[index] = row, time, xxhash.xxh3_64_intdigest(identity, self._seed) >> 1, 0
        options = pipeline.Options(
            k, *request.weights, request.excluded_rows, request.rules, listed_rows, mode
        )
        trace = pipeline.run_pipeline(state, workspace, len(users), options, is_traced)
        picks, pick_counts = as_numpy(workspace.picks), requests["pick_count"]
        rows, scores, slates = picks["item"], picks["probability"], []
        for index, identity in enumerate(identities):
            picked = slice(index * k, index * k + pick_counts.item(index))
            slates.append(
                build_slate(self._tables, request, identity, rows[picked], scores[picked])
            )
        return slates, trace


def build_slate(
    tables: StateTables, request: Request, identity: bytes, rows: RawArray, scores: RawArray
) -> Slate:
    ids, codes = tables.items.ids, rows.tobytes()
    return Slate(
        request.id_prefix + xxhash.xxh3_64_hexdigest(identity + codes),
        [ids[row] for row in rows.tolist()],
        scores.tolist(),
        request.encode_cursor(codes),
    )
