"""The workspaces of one recommender, sized to its tables."""

from slatestream.state.tables import StateTables
from slatestream.state.workspace import Workspace, create_workspace


class WorkspacePool:
    def __init__(self, tables: StateTables) -> None:
        self._tables = tables
        self._workspaces: dict[int, tuple[tuple[int, int], Workspace]] = {}

    def get_workspace(self, thread_index: int = 0) -> Workspace:
        """Threads that run at once need different indexes."""
        capacities = len(self._tables.items.rows), len(self._tables.categories.rows)
        entry = self._workspaces.get(thread_index)
        if entry is None or entry[0] != capacities:
            entry = self._workspaces[thread_index] = capacities, create_workspace(*capacities)
        return entry[1]
