"""The owner of one recommender's tables."""

from collections.abc import Iterable

import numpy as np

from slatestream.jit import RawArray, get_dtype
from slatestream.state import dirty
from slatestream.state.item_table import ItemTable
from slatestream.state.memory import allocate_zeros
from slatestream.state.model_state import KernelSettings, ModelState
from slatestream.state.retries import RetryTable
from slatestream.state.schema import TABLES, sizes
from slatestream.state.schema.users import UNKNOWN_USER_ROW
from slatestream.state.table import KeyedTable, RecordTable
from slatestream.state.user_table import UserTable

# The counter that says how far each ring has been filled.
_RING_COUNTERS = {
    "interaction_log": "log_sequence",
    "basket_log": "basket_sequence",
    "examples": "example_count",
    "pending_impressions": "opened_count",
}


class PropertyTable(KeyedTable):
    """Each of its rows has `FACETS_PER_PROPERTY` rows of `facets`."""

    def __init__(self, facets: RecordTable) -> None:
        super().__init__(TABLES["properties"])
        self._facets = facets

    def reserve(self, row_count: int) -> None:
        super().reserve(row_count)
        self._facets.ensure_capacity((self.size + row_count) * sizes.FACETS_PER_PROPERTY)

    def extend_to(self, size: int) -> None:
        super().extend_to(size)
        self._facets.extend_to(size * sizes.FACETS_PER_PROPERTY)


class StateTables:
    """The stored tables, which `by_name` lists under their names in `schema.TABLES`."""

    def __init__(self) -> None:
        self.by_name: dict[str, RecordTable] = {}
        self.users = self._register("users", UserTable())
        self.forgotten_users = self._add_keyed("forgotten_users")
        self.aliases = self._add_keyed("aliases")
        self.attributes = self._add_keyed("attributes")
        self.item_embeddings = self._add("item_embeddings")
        self.item_contents = self._add("item_contents")
        self.item_facets = self._add("item_facets")
        companions = self.item_embeddings, self.item_contents, self.item_facets
        self.items = self._register("items", ItemTable(*companions))
        self.facets = self._add("facets")
        self.properties = self._register("properties", PropertyTable(self.facets))
        self.hidden_items = self._add_keyed("hidden_items")
        self.head_items = self._add("head_items", sizes.HEAD_SIZE)
        self.cooccurrences = self._add("cooccurrences", sizes.HEAD_SIZE)
        self.newest_items = self._add("newest_items", sizes.NEWEST_ITEM_COUNT)
        self.coliked_categories = self._add("coliked_categories")
        self.categories = self._add_keyed("categories", self.coliked_categories)
        self.interaction_log = self._add("interaction_log", sizes.LOG_CAPACITY + 1)
        self.basket_log = self._add("basket_log", sizes.LOG_CAPACITY + 1)
        self.examples = self._add("examples", sizes.EXAMPLE_CAPACITY)
        self.candidate_lists = self._add("candidate_lists", 2 * sizes.CANDIDATE_LIST_CAPACITY)
        self.pending_impressions = self._add("pending_impressions", sizes.PENDING_CAPACITY)
        self.impression_pages = self._add("impression_pages")
        self.retries = self._register("retry_pages", RetryTable())
        self.network = self._add("network", 1)
        self.contexts = self._add("contexts", sizes.CONTEXT_SLOT_COUNT)
        self.context_crosses = self._add("context_crosses", sizes.CONTEXT_CROSS_COUNT)
        self.implicit_ranker = self._add("implicit_ranker", 1)
        self.rankers = self._add("rankers", 1)
        self.scenarios = self._register(
            "scenarios", KeyedTable(TABLES["scenarios"], reserved_count=1)
        )
        self.totals_table = self._add("totals", 1)

        self.totals = self.totals_table.rows[0]
        self.watermark = self.totals["watermark"]
        self.settings = allocate_zeros(get_dtype(KernelSettings), 1)
        self.overlay_users = UserTable()
        """Copies of users, with pending events that are not learned. They are not stored."""
        self._states: dict[UserTable, ModelState] = {}
        arenas = (*self.users.arenas.values(), *self.overlay_users.arenas.values())
        for array in (
            *self.by_name.values(),
            self.overlay_users,
            self.items.is_index_stale,
            *arenas,
        ):
            array.on_move = self._states.clear

    def get_state(self, users: UserTable | None = None) -> ModelState:
        """Return the view that kernels take. It is valid until a table grows."""
        users = users or self.users
        if users not in self._states:
            arrays = self.by_name | users.arenas | {"users": users}
            self._states[users] = ModelState(
                **{name: array.rows for name, array in arrays.items()},
                settings=self.settings,
                is_index_stale=self.items.is_index_stale.rows,
            )
        return self._states[users]

    def get_user_row(self, user_id: str) -> int:
        """Return the row of the user who has this id or alias, or `UNKNOWN_USER_ROW`."""
        if row := self.users.rows_by_id.get(user_id):
            return row
        alias = self.aliases.rows_by_id.get(user_id)
        return UNKNOWN_USER_ROW if alias is None else self.aliases.rows["user"].item(alias)

    def get_alias_rows(self, user_row: int) -> list[int]:
        rows, link = [], self.users.rows["first_alias"].item(user_row)
        while link:
            rows.append(link - 1)
            link = self.aliases.rows["next_alias"].item(link - 1)
        return rows

    def get_filled_rows(self, name: str) -> RawArray:
        """Return the part of a table that may have been written."""
        rows, counter = self.by_name[name].get_used_rows(), _RING_COUNTERS.get(name)
        return rows[: self.totals[counter] + 1] if counter else rows

    def count_rows(self, name: str, added_rows: Iterable[int] = ()) -> int:
        """Count a table's written rows, as they would be with `added_rows` written too."""
        is_written = dirty.get_written_mask(self.get_filled_rows(name))
        added = np.fromiter(added_rows, np.int64)
        rewritten_count = np.count_nonzero(is_written[added[added < len(is_written)]])
        return int(np.count_nonzero(is_written) + len(added) - rewritten_count)

    def _register[T: RecordTable](self, name: str, table: T) -> T:
        self.by_name[name] = table
        return table

    def _add(self, name: str, size: int = 0) -> RecordTable:
        return self._register(name, RecordTable(TABLES[name], size))

    def _add_keyed(self, name: str, *companions: RecordTable) -> KeyedTable:
        return self._register(name, KeyedTable(TABLES[name], *companions))
