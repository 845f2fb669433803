"""Requests generated from the OpenAPI document get answers that the document describes."""

import itertools
from importlib.metadata import version
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.service.serving import TOKEN, Remote, bearer

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.mark.skipif(
    version("schemathesis") < "4", reason="beside an old FastAPI it cannot read OpenAPI 3.1"
)
def test_generated_requests(server, name):
    Remote(server, name).send("start", id="0")
    served = server.client.get("/openapi.json").json()
    for methods in served["paths"].values():
        for operation in methods.values():  # the path names the stream, so the query may not
            given_by = operation.get("parameters", [])
            operation["parameters"] = [each for each in given_by if each["name"] != "stream"]
    document = schemathesis.openapi.from_dict(served)
    operations = [found.ok() for found in document.get_all_operations()]
    assert len(operations) > 20
    # A random name would stop at 404, short of the code under test.
    known = {"path_parameters": {"name": quote(name)}}

    @settings(max_examples=8, suppress_health_check=list(HealthCheck))
    @given(data=st.data())
    def send(cases, data):
        data.draw(cases).call_and_validate(
            base_url=server.url, headers=bearer(TOKEN), checks=CHECKS
        )

    for operation, mode in itertools.product(operations, schemathesis.GenerationMode):
        if mode.is_positive or operation.body or operation.query:
            send(operation.as_strategy(mode, **(known if operation.path_parameters else {})))
