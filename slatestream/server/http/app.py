"""The server's HTTP application: the API, the health check, the metrics and extension routes."""

import time
from functools import cache, partial
from typing import Any

from litestar import get
from litestar.openapi import ResponseSpec
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp

from slatestream.server.extension import Extension
from slatestream.server.http.api import OPERATIONS, Operation
from slatestream.server.http.openapi import build_description, describe_operation
from slatestream.server.http.prometheus import CONTENT_TYPE, ScenarioMetrics, render_metrics
from slatestream.server.http.responses import make_json_response
from slatestream.server.http.routing import create_app, create_route
from slatestream.server.http.schemas import Liveness
from slatestream.server.service import Service


def build_app(server: Service, extension: Extension) -> ASGIApp:
    """Return the ASGI application of `server`."""
    scenario_metrics = ScenarioMetrics(server.recommender.settings.scenarios)

    async def run_operation(operation: Operation, query: Any) -> Any:
        start_time = time.perf_counter()
        result = await operation.handler(server, query)
        if scenario := getattr(query, "scenario", None):
            scenario_metrics.record_request(scenario, time.perf_counter() - start_time)
        return result

    @get(
        "/healthz",
        operation_id="get_healthz",
        summary="Check that the agents are making progress.",
        responses={
            200: ResponseSpec(Liveness, False, "The agents are making progress."),
            503: ResponseSpec(Liveness, False, "An agent has stalled."),
        },
    )
    async def get_health() -> ASGIResponse:
        status, problems = server.worker.check_health()
        # This route needs no API key, and the problems name hosts and files.
        liveness = Liveness(status, [] if server.settings.api_key else problems)
        return make_json_response(liveness, 503 if status == "stalled" else 200)

    @get(
        "/metrics",
        operation_id="get_metrics",
        summary="Return this worker's metrics.",
        responses={200: ResponseSpec(str, False, "Prometheus text.", "text/plain")},
    )
    async def get_metrics() -> ASGIResponse:
        stats = server.recommender.stats()
        text = render_metrics(server.report, stats, scenario_metrics, extension.metric_descriptions)
        return ASGIResponse(body=text, headers={"Content-Type": CONTENT_TYPE})

    routes = [
        create_route(
            operation.method,
            operation.path,
            operation.query_type,
            partial(run_operation, operation),
            **describe_operation(operation),
        )
        for operation in OPERATIONS
    ]
    routes += get_health, get_metrics
    get_description = cache(partial(build_description, routes))

    @get(["/openapi.json", "/v1/openapi.json"])
    async def get_openapi() -> ASGIResponse:
        return make_json_response(get_description())

    all_routes = [*routes, get_openapi, *extension.get_routes(server)]
    return create_app(all_routes, server.settings.api_key)
