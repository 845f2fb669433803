"""Clients that send nothing, half a request, or never read."""

import socket
import time
from contextlib import ExitStack, suppress

import pytest

from alphainvest.service import connections
from tests.service.serving import TOKEN, in_this_process
from tests.service.test_server import wait_until

HEALTH = b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n"
POST = b"POST /streams HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n"
LOGIN = f"Authorization: Bearer {TOKEN}\r\n\r\n".encode()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with in_this_process(tmp_path_factory.mktemp("slow") / "a.db") as (server, port):
        yield server, ("127.0.0.1", port)


@pytest.fixture
def connect(running):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(socket.create_connection(running[1], timeout=30))
    wait_until(lambda: not running[0].server_state.connections)


def read_to_the_end(client):
    received = b""
    with suppress(ConnectionResetError):
        while chunk := client.recv(2**16):
            received += chunk
    return received


def is_served(client):
    client.sendall(HEALTH)
    answer = client.recv(2**16)
    while answer and not answer.endswith(b"}"):
        answer += client.recv(2**16)
    return answer.startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    "sent",
    [b"", b"\r\n", HEALTH[:20], HEALTH + HEALTH[:20], POST % 9 + LOGIN + b"{", POST % 9 + b"\r\n{"],
)
def test_a_request_that_never_ends_is_dropped(connect, monkeypatch, sent):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.3)
    client = connect()
    client.sendall(sent)
    assert b" 201 " not in read_to_the_end(client)


def test_a_trickle_buys_no_time(connect, monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.3)
    client = connect()
    client.sendall(POST % 1000 + LOGIN)

    def trickle():
        for _ in range(999):
            client.sendall(b" ")
            time.sleep(0.02)

    with pytest.raises(ConnectionError):
        trickle()


def test_a_steady_upload_and_a_pause_between_requests_are_allowed(connect, monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 1.0)
    idle, client, part = connect(), connect(), b" " * 2**16
    assert is_served(idle)
    client.sendall(POST % (4 * len(part) + 2) + LOGIN)
    for _ in range(4):
        client.sendall(part)
        time.sleep(0.4)
    client.sendall(b"{}")
    assert client.recv(100).startswith(b"HTTP/1.1 422")
    assert is_served(idle)


def test_an_endless_head_is_refused(connect):
    client = connect()
    with pytest.raises(ConnectionError):
        client.sendall(b"GET /health HTTP/1.1\r\nX: " + b"x" * 2**25)


def test_a_client_that_never_reads_is_dropped(running, connect, monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.5)
    monkeypatch.setattr(connections, "UNREAD_SECONDS", 0.3)
    client = connect()
    assert is_served(client)
    client.sendall(HEALTH.replace(b"health", b"openapi.json") * 500)
    wait_until(lambda: not running[0].server_state.connections)


def test_idle_clients_make_way_for_new_ones(running, connect, monkeypatch):
    monkeypatch.setattr(connections, "most_connections", lambda: 10)
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 600)
    idle = [connect() for _ in range(40)]
    assert is_served(connect())
    assert read_to_the_end(idle[0]) == b""
    wait_until(lambda: len(running[0].server_state.connections) <= 10)
