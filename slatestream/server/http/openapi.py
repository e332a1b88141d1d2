"""The OpenAPI description. Litestar generates it; this adds what its routes do not declare."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar
from litestar.openapi import OpenAPIConfig, ResponseSpec
from litestar.openapi.spec import Components, SecurityScheme
from litestar.response.base import ASGIResponse
from litestar.types import ControllerRouterHandler

from slatestream import limits
from slatestream.events import Event
from slatestream.server.http.api import OPERATIONS, Operation
from slatestream.server.http.request_limits import MAX_BODY_BYTES
from slatestream.server.http.responses import Problem
from slatestream.server.http.schemas import JSON_PARAMETERS
from slatestream.streams.decoding import MAX_NESTING

type _Schema = dict[str, Any]

_REF_TEMPLATE = "#/components/schemas/{name}"
_ERROR_DESCRIPTIONS = {
    400: f"Not UTF-8 or JSON, nested more than {MAX_NESTING} deep, or a URL over 64 KiB.",
    401: "The API key is missing or wrong.",
    403: "The request came from another site's page.",
    404: "The user or item is unknown.",
    408: "The body did not arrive in time.",
    413: f"The body is over {MAX_BODY_BYTES} bytes.",
    422: "A parameter or an event is invalid. Nothing was applied.",
    429: "A queue is full. Nothing was applied; retry.",
    503: "The disk or Kafka is failing. Retry, with an `id` on each event.",
}


def describe_operation(operation: Operation) -> dict[str, Any]:
    """Return the arguments of `litestar.route` that document `operation`."""
    responses = {
        status: ResponseSpec(Problem, False, text) for status, text in _ERROR_DESCRIPTIONS.items()
    }
    if operation.result_type is ASGIResponse:
        responses[200] = ResponseSpec(bytes, False, "A file.", "application/octet-stream")
    else:
        responses[200] = ResponseSpec(operation.result_type, False, "Done.")
    return {
        "operation_id": f"{operation.method.lower()}_{operation.path.removeprefix('/v1/')}",
        "summary": operation.handler.__doc__,
        "responses": responses,
    }


def build_description(routes: Sequence[ControllerRouterHandler]) -> _Schema:
    """Return the OpenAPI 3.1 description of `routes`, which include all `OPERATIONS`."""
    config = OpenAPIConfig(
        "slatestream",
        version("slatestream"),
        security=[{"apiKey": []}, {}],
        components=Components(security_schemes={"apiKey": SecurityScheme("http", scheme="bearer")}),
    )
    # A separate application, since one with an `openapi_config` also serves HTML pages for it.
    app = Litestar(routes, openapi_config=config, logging_config=None)
    description: _Schema = app.openapi_schema.to_schema()
    description["paths"]["/healthz"]["get"]["security"] = []
    # Litestar's schemas omit `ge=0`, constraints on list items and `forbid_unknown_fields`.
    body_types = [operation.query_type for operation in OPERATIONS if operation.method == "POST"]
    [events_schema, *_], body_schemas = msgspec.json.schema_components(
        [list[Event], *body_types], ref_template=_REF_TEMPLATE
    )
    description["components"]["schemas"] |= _add_input_formats(body_schemas)
    for operation in OPERATIONS:
        entry = description["paths"][operation.path][operation.method.lower()]
        entry["responses"]["400"]["content"]["text/plain"] = {}  # uvicorn's, for a long URL
        if operation.query_type is bytes:
            content = {"application/json": {"schema": events_schema}, "application/x-ndjson": {}}
            entry["requestBody"] = {"required": True, "content": content}
        elif operation.method != "POST":
            entry["parameters"] = _describe_parameters(operation.query_type)
    return description


def _describe_parameters(query_type: type) -> list[_Schema]:
    """Return the fields of `query_type` as query parameters, which cannot be null."""
    _, components = msgspec.json.schema_components([query_type], ref_template=_REF_TEMPLATE)
    schema, parameters = components[query_type.__name__], []
    for name, field in schema.get("properties", {}).items():
        value: _Schema = {"schema": _add_iso_time(field.get("anyOf", [field])[0])}
        if name in JSON_PARAMETERS:
            value = {"content": {"application/json": _add_input_formats(value)}}
        is_required = name in schema.get("required", ())
        parameters.append({"name": name, "in": "query", "required": is_required} | value)
    return parameters


def _add_iso_time(schema: _Schema) -> _Schema:
    if schema.get("maximum") != limits.MAX_TIME:
        return schema
    iso_time = {"type": "string", "format": "date-time"}
    return {"anyOf": [schema, iso_time], "description": "Unix seconds or ISO 8601."}


def _add_input_formats(schema: Any) -> Any:
    """Add the formats that are converted before validation: integer ids and ISO 8601 times."""
    if isinstance(schema, list):
        return [_add_input_formats(entry) for entry in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("maxLength") == limits.MAX_ID_LENGTH and schema.get("type"):
        return schema | {"type": ["string", "integer"]}
    return _add_iso_time({key: _add_input_formats(value) for key, value in schema.items()})
