"""A real server process on loopback."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from urllib.parse import quote

import httpx

TOKEN, READ_TOKEN = "the-token-that-writes", "the-token-that-reads"
TOKENS = {"ALPHAINVEST_TOKEN": TOKEN, "ALPHAINVEST_READ_TOKEN": READ_TOKEN}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def path(stream, route):
    return f"/streams/{quote(stream, safe='')}/{route}"


class Server:
    """Starts at once, and is ready inside a `with` block, where `client` can write."""

    def __init__(self, storage, *arguments, variables=TOKENS, verify=True):
        self.storage, self.verify = storage, verify
        self.errors = tempfile.TemporaryFile("a+")  # noqa: SIM115
        command = [sys.executable, "-m", "alphainvest", "serve", "--port", "0", "--json"]
        inherited = {name: v for name, v in os.environ.items() if "ALPHAINVEST" not in name}
        self.process = subprocess.Popen(
            [*command, "--storage", str(storage), *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=self.errors,
            env=inherited | variables,
        )
        self.token = variables.get("ALPHAINVEST_TOKEN")

    def __enter__(self):
        try:
            line = self.process.stdout.readline()
            assert line, self.log()
            self.announced = json.loads(line)
            self.url, self.token = self.announced["url"], self.token or self.announced["token"]
            self.client = self.connect()
            self.client.get("/ready").raise_for_status()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        try:
            self.process.wait(90)  # a worker that is still warming up finishes that first
        finally:
            self.process.kill()
            self.process.stdout.close()
            self.errors.close()

    def connect(self):
        settings = {"timeout": 120, "trust_env": False, "verify": self.verify}
        return httpx.Client(base_url=self.url, headers=bearer(self.token), **settings)

    def log(self):
        self.errors.seek(0)
        return self.errors.read()


@contextmanager
def in_this_process(file):
    """A server on a thread, for tests that replace a part of it: uvicorn's object, and its port."""
    import uvicorn

    from alphainvest.service.app import create_app
    from alphainvest.service.connections import Connection
    from alphainvest.service.settings import Settings

    app = create_app(Settings(TOKEN, storage=str(file)))
    options = {"http": Connection, "ws": "none", "log_config": None, "timeout_keep_alive": 600}
    server = uvicorn.Server(uvicorn.Config(app, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield server, listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


class Remote:
    """One stream of a server. `post` and `get` give responses; `send` and `read`, their JSON."""

    def __init__(self, server, name, **settings):
        self.client, self.name = server.client, name
        created = self.client.post("/streams", json={"name": name, **settings})
        assert created.status_code == 201, created.text + server.log()

    def post(self, route, **body):
        return self.client.post(path(self.name, route), json=body)

    def get(self, route, **query):
        return self.client.get(path(self.name, route), params=query)

    def send(self, route, **body):
        return _json(self.post(route, **body))

    def read(self, route, **query):
        return _json(self.get(route, **query))


def _json(response):
    assert response.status_code == 200, response.text
    return response.json()


def problem(response, status):
    """The detail of a response that must be a problem document with this status."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert set(document) == {"type", "title", "status", "detail"}
    assert document["status"] == status
    return document["detail"]
