"""The committed OpenAPI document is a promise: the API may add to it, and may break none of it."""

import copy
import json
import os
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from flopwatch.store import open_store
from flopwatch_api.app import create_app
from flopwatch_api.auth import AccessPolicy
from flopwatch_api.openapi import document
from tests.support.access import admin
from tests.support.history import demo
from tests.support.records import sha

COMMITTED = json.loads((Path(__file__).parents[2] / "docs" / "openapi.json").read_text())


def choices(schema, doc):
    if "$ref" in schema:
        return choices(doc["components"]["schemas"][schema["$ref"].rpartition("/")[2]], doc)
    return [one for each in schema["anyOf"] for one in choices(each, doc)] if "anyOf" in schema else [schema]


def misfits(sent, sent_doc, taken, taken_doc, where, *, request):
    """Why a value of the schema `sent` might not suit one who expects `taken`."""
    by_type = {each.get("type"): each for each in choices(taken, taken_doc)}
    for one in choices(sent, sent_doc):
        other = by_type.get(one.get("type"), by_type.get(None))
        if other is None:
            yield f"{where}: type {one.get('type')} is not expected"
            continue
        # An answer may gain a status or a verdict; a request may lose none.
        if request and "enum" in other and not set(one.get("enum", [None])) <= set(other["enum"]):
            yield f"{where}: a value is no longer accepted"
        if request and other.get("maximum", 1e99) < one.get("maximum", 1e99):
            yield f"{where}: the maximum is lower"
        ours, theirs = one.get("properties", {}), other.get("properties", {})
        lost = set(ours) - set(theirs) if request else set(theirs) - set(ours)
        for name in lost | (set(other.get("required", ())) - set(one.get("required", ()))):
            yield f"{where}.{name}: is gone, or required on one side only"
        for name in ours.keys() & theirs.keys():
            yield from misfits(
                ours[name], sent_doc, theirs[name], taken_doc, f"{where}.{name}", request=request
            )
        for key in ("items", "additionalProperties"):
            if isinstance(one.get(key), dict) and isinstance(other.get(key), dict):
                yield from misfits(one[key], sent_doc, other[key], taken_doc, f"{where}[]", request=request)


def inputs(operation):
    found = {each["name"]: each for each in operation.get("parameters", ())}
    body = operation.get("requestBody", {})
    return found | {kind: body | content for kind, content in body.get("content", {}).items()}


def breaks(old, new):
    for route, methods in old["paths"].items():
        for method, before in methods.items():
            after = new["paths"].get(route, {}).get(method)
            if after is None:
                yield f"{method} {route} is gone"
                continue
            had, has = inputs(before), inputs(after)
            yield from (f"{route}: {name} is gone" for name in had.keys() - has.keys())
            for name, now in has.items():
                if now.get("required") and not had.get(name, {}).get("required"):
                    yield f"{route}: {name} is now required"
                if name in had:
                    schemas = had[name].get("schema", {}), old, now.get("schema", {}), new
                    yield from misfits(*schemas, f"{route} {name}", request=True)
            for status, answer in before["responses"].items():
                for kind, content in answer.get("content", {}).items():
                    now = after["responses"].get(status, {}).get("content", {}).get(kind)
                    if now is None:
                        yield f"{route}: {status} {kind} is gone"
                    else:
                        schemas = now.get("schema", {}), new, content.get("schema", {}), old
                        yield from misfits(*schemas, route, request=False)


def test_the_api_breaks_nothing_in_the_committed_document():
    assert list(breaks(COMMITTED, document())) == []


def test_the_committed_document_lacks_nothing_of_the_api():
    assert list(breaks(document(), COMMITTED)) == [], (
        "run python -m flopwatch_api.openapi > docs/openapi.json"
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda doc: doc["paths"].pop("/api/v1/runs"),
        lambda doc: doc["paths"]["/api/v1/runs"]["get"]["parameters"].pop(),
        lambda doc: doc["paths"]["/api/v1/runs"]["get"]["parameters"][0].update(required=True),
        lambda doc: doc["components"]["schemas"]["StoredResult"]["properties"].pop("tflops"),
        lambda doc: doc["components"]["schemas"]["StoredResult"]["properties"]["id"].update(type="integer"),
    ],
)
def test_a_breaking_change_is_noticed(change):
    changed = copy.deepcopy(COMMITTED)
    change(changed)
    assert list(breaks(COMMITTED, changed))


CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
EXAMPLES = int(os.environ.get("API_EXAMPLES", 12))
STORED = {
    "revision": sha(3)[:8],
    "result_id": "MI325X-5-1-4096",
    "run_id": "MI325X-5",
    "build_id": "build-MI325X-5-1",
    "attachment_id": "trace",
}


def test_schemathesis_finds_no_server_error_and_no_departure_from_the_schema(db_url):
    with open_store(db_url) as store:
        store.add(demo())
        app, token = create_app(store, AccessPolicy(requests_a_minute=0)), admin(store)
        with store.read() as connection:
            stored = STORED | {"series_id": connection.exec_driver_sql("SELECT id FROM series").scalar()}
        schema = schemathesis.openapi.from_asgi("/openapi.json", app)
        succeeded = set()
        for operation in (each.ok() for each in schema.get_all_operations()):
            if operation.path.endswith("/examples") and operation.method.upper() == "POST":
                continue  # It takes no input, and is slow.

            @given(
                operation.as_strategy() | operation.as_strategy(generation_mode=GenerationMode.NEGATIVE),
                st.booleans(),
            )
            @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
            def send(case, real):
                if real and case.path_parameters:
                    case.path_parameters = {k: stored.get(k, v) for k, v in case.path_parameters.items()}
                if (
                    case.call_and_validate(
                        base_url="http://127.0.0.1", headers=token, checks=CHECKS
                    ).status_code
                    == 200
                ):
                    succeeded.add(case.path)

            send()
    assert {
        "/api/v1/results/{result_id}",
        "/api/v1/series/{series_id}/history",
        "/api/v1/leaderboard",
    } <= succeeded
