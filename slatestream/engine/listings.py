"""The slates that order items by one score, without the ranker: similar and trending ones."""

from collections.abc import Callable

import numpy as np

from slatestream.engine.queries import build_slate
from slatestream.engine.requests import NO_ROWS, Request, find_rows
from slatestream.engine.results import Slate
from slatestream.engine.workspaces import WorkspacePool
from slatestream.errors import InputError
from slatestream.jit import RawArray, as_numpy
from slatestream.models import lookups
from slatestream.models.retrieval.search import SearchIndex
from slatestream.state.schema.sizes import LATENT_DIM
from slatestream.state.tables import StateTables
from slatestream.state.workspace import Scan, Workspace

_MIN_SCORE = 1e-9  # so that a boost also orders the items that score 0
_PINNED_RANK = 1e290


class Listings:
    def __init__(self, tables: StateTables, workspaces: WorkspacePool, index: SearchIndex) -> None:
        self._tables, self._workspaces, self._search_index = tables, workspaces, index

    def find_similar(self, item_id: str, user_row: int, request: Request) -> Slate:
        row, state = self._tables.items.rows_by_id.get(item_id), self._tables.get_state()
        if row is None:
            raise InputError(f"item: {item_id!r} is unknown")
        request = request._replace(excluded_rows=np.append(request.excluded_rows, np.int32(row)))
        found_rows = NO_ROWS
        if self._search_index.is_used:
            query_vector = self._tables.item_embeddings.rows["vector"][row].copy()
            query_vector[LATENT_DIM:] = 0
            found_rows = self._search_index.find_items(query_vector, request.k, request.rules)
        return self._make_slate(
            (item_id, user_row),
            request,
            found_rows,
            lambda w: lookups.score_by_similarity(state, w, row),
        )

    def find_trending(self, user_row: int, request: Request) -> Slate:
        state, pinned_rows = self._tables.get_state(), as_numpy(request.rules.pins)["item"].copy()
        return self._make_slate(
            ("", user_row), request, pinned_rows, lambda w: lookups.score_by_trend(state, w.scan)
        )

    def filter_eligible(self, user_row: int, item_ids: list[str]) -> list[str]:
        items, eligibility = self._tables.items, self._workspaces.get_workspace().eligibility
        rows = find_rows(items.rows_by_id, item_ids)
        count = lookups.filter_eligible(self._tables.get_state(), user_row, rows, eligibility)
        return [items.ids[row] for row in rows[:count].tolist()]

    def _make_slate(
        self,
        subject: tuple[str, int],
        request: Request,
        found_rows: RawArray,
        score_items: Callable[[Workspace], None],
    ) -> Slate:
        """Select from a large catalogue's head and `found_rows`, or else from all of it."""
        state, workspace = self._tables.get_state(), self._workspaces.get_workspace()
        scan, picks = workspace.scan, workspace.picks[: request.k]
        for is_exhaustive in (False, True) if self._search_index.is_used else (True,):
            arguments = (
                subject[1],
                request.excluded_rows,
                request.rules,
                found_rows,
                is_exhaustive,
            )
            lookups.list_items(state, workspace, *arguments)
            score_items(workspace)
            order = _rank_items(scan, request)
            count = lookups.select_in_order(request.rules, as_numpy(scan.items)[order], picks)
            if count == request.k:
                break
        picked = as_numpy(picks)[:count]
        scores = as_numpy(scan.scores)[order[picked["candidate"]]]
        identity = ascii((*subject, int(self._tables.totals["event_count"]))).encode()
        return build_slate(self._tables, request, identity, picked["item"], scores)


def _rank_items(scan: Scan, request: Request) -> RawArray:
    """Return the indexes in `scan` of the items that could be selected, the best first."""
    rows, ranks = as_numpy(scan.items)[: scan.count], as_numpy(scan.scores)[: scan.count]
    if scan.has_lifts or len(request.rules.pins):
        ranks = ranks.astype(np.float64) + _MIN_SCORE
    if scan.has_lifts:
        ranks *= np.exp(np.sign(ranks) * as_numpy(scan.lifts)[: scan.count].clip(-500, 500))
    for item, position in as_numpy(request.rules.pins).tolist():
        ranks[rows == item] = _PINNED_RANK * (request.k - position - 0.5)
    indexes = np.arange(scan.count)
    if request.k < scan.count and not len(request.rules.cap_limits):
        indexes = np.flatnonzero(ranks >= np.partition(ranks, -request.k)[-request.k])
    return indexes[np.argsort(-ranks[indexes], kind="stable")]
