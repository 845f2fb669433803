"""Under a path prefix, through a real nginx."""

from urllib.parse import urljoin

import httpx
import pytest

import alphainvest as ai
from tests.postgres import free_port, listening
from tests.service.serving import TOKEN, Server, bearer, path, problem

SETTINGS = """
daemon off; master_process off; pid pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{ listen 127.0.0.1:{passes}; location /tools/ai/ {{ proxy_pass {server}; }} }}
    server {{ listen 127.0.0.1:{rewrites}; location /tools/ai/ {{ proxy_pass {server}/; }} }}
}}
"""


@pytest.fixture(scope="module")
def proxied(require, tmp_path_factory):
    """The server, and a client for each way to write proxy_pass."""
    nginx, ports = require("nginx"), {"passes": free_port(), "rewrites": free_port()}
    folder = tmp_path_factory.mktemp("nginx")
    with Server(folder / "a.db", "--prefix", "/tools/ai/") as server:
        origin = server.url.removesuffix("/tools/ai")
        (folder / "nginx.conf").write_text(SETTINGS.format(server=origin, **ports))
        with listening([nginx, "-p", folder, "-c", "nginx.conf", "-e", "log"], ports["rewrites"]):
            yield (
                server,
                {
                    way: httpx.Client(
                        base_url=f"http://127.0.0.1:{port}/tools/ai",
                        headers=bearer(TOKEN),
                        trust_env=False,
                        timeout=120,
                    )
                    for way, port in ports.items()
                },
            )


def ids(server, name):
    with ai.open_stream(name, server.storage, create=False) as stream:
        return stream.history()["id"].tolist()


@pytest.mark.parametrize("way", ["passes", "rewrites"])
def test_the_document_leads_to_the_routes(proxied, way):
    client = proxied[1][way]
    found = client.get("/openapi.json", headers=bearer("none"))
    (server,) = found.json()["servers"]
    assert "/rules" in found.json()["paths"]
    assert client.get(urljoin(str(found.url), server["url"]) + "/rules").is_success
    assert client.get("/dashboard.js", headers=bearer("none")).is_success
    problem(client.get("/rules", headers=bearer("none")), 401)


def test_the_bare_prefix_leads_to_the_dashboard(proxied):
    assert proxied[0].client.get(proxied[0].url).headers["location"] == "/tools/ai/"


def test_without_a_prefix_the_document_follows_the_proxys_header(sqlite_server):
    def servers(prefix):
        answer = sqlite_server.client.get("/openapi.json", headers={"X-Forwarded-Prefix": prefix})
        return answer.json().get("servers")

    assert servers("/ai/") == [{"url": "/ai"}]
    assert servers("//example.com") is servers("") is None


def test_a_test_never_lands_in_a_stream_with_a_like_name(proxied):
    server, clients = proxied
    names = ["a/b", "a//b", "a/./b", "a/b/", "a%2Fb"]
    for name in names:
        clients["passes"].post("/streams", json={"name": name, "rule": "lord++"}).raise_for_status()
    for name in names:
        test = {"id": f"for {name}", "p_value": 0.5}
        clients["passes"].post(path(name, "tests"), json=test).raise_for_status()
        if "/" in name:
            refused = clients["rewrites"].post(path(name, "tests"), json=test | {"id": "lost"})
            assert "?stream=NAME" in problem(refused, 422)
        query = {"stream": name}
        clients["rewrites"].post(path("-", "tests"), params=query, json=test).raise_for_status()
        found = clients["rewrites"].get(path("-", "decision"), params=query | {"id": test["id"]})
        assert found.json()["position"] == 1
    assert [ids(server, name) for name in names] == [[f"for {name}"] for name in names]
