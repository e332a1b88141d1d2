"""The interface through which the dashboard adds routes and metrics to a server."""

from collections.abc import Mapping
from typing import ClassVar

from litestar.types import ControllerRouterHandler

from slatestream.server.observer import WorkerObserver
from slatestream.server.reports import Report
from slatestream.server.service import Service

type Routes = list[ControllerRouterHandler]


class Extension(WorkerObserver):
    """Every hook has a default, and runs on the server's event loop."""

    metric_descriptions: ClassVar[Mapping[str, str]] = {}
    """Help text in /metrics, for each metric name that `get_metrics` returns."""

    def get_routes(self, server: Service) -> Routes:
        """Return routes to serve behind the API key."""
        return []

    async def start(self, server: Service) -> None:
        """Run once the state is loaded, before the server listens."""

    async def before_report(self) -> None:
        """Compute the metrics and details. Await between slow steps, so that requests run."""

    async def on_report(self, report: Report) -> None:
        """Observe this worker's report, once `server.workers` includes it."""
