import asyncio
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

import carrel
from carrel.actions import type, wait


class Relay:
    """Passes TCP on to the server, and can lose an answer: the request arrives, and the connection is cut as its answer comes."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.losing = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        server = urlsplit(os.environ["CARREL_URL"])
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection((server.hostname, server.port))
                threading.Thread(target=self._pump, args=(near, far, False), daemon=True).start()
                threading.Thread(target=self._pump, args=(far, near, True), daemon=True).start()

    def _pump(self, source, sink, answers):
        with source, suppress(OSError):
            while (data := source.recv(1 << 16)) and not (answers and self.losing.is_set()):
                sink.sendall(data)
            if data:
                self.losing.clear()
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay():
    relay = Relay()
    with relay.listener:
        yield relay


def test_a_lost_answer_is_asked_for_again_and_nothing_runs_twice(relay, probe):
    desk = probe.desk
    with carrel.Client(relay.url) as client, client.session(desk.id).connect() as connection:
        relay.losing.set()
        assert client.session(desk.id).exec("echo >>runs; wc -l <runs").stdout == "1\n"
        relay.losing.set()
        connection.type("a")

    async def likewise():
        async with carrel.AsyncClient(relay.url) as client, client.session(desk.id).connect() as connection:
            relay.losing.set()
            assert (await client.session(desk.id).exec("echo >>runs; wc -l <runs")).stdout == "2\n"
            relay.losing.set()
            # The second is still running when the first one's answer is lost.
            await asyncio.gather(connection.type("b"), connection.act(wait(500), type("c")))

    asyncio.run(likewise())
    assert not relay.losing.is_set()
    assert probe.seen() == "a b c"
    relay.losing.set()
    with carrel.Client(relay.url, retry_seconds=0) as client, pytest.raises(carrel.OutcomeUnknownError):
        client.session(desk.id).exec("true")


def test_a_socket_that_held_a_key_is_not_made_again(relay, desk):
    with carrel.Client(relay.url) as client, client.session(desk.id).connect() as connection:
        connection.key_down("shift")
        relay.losing.set()
        with pytest.raises(carrel.OutcomeUnknownError):
            connection.cursor()


def test_a_chosen_key_gets_the_first_result_in_another_client(box):
    results = []
    for _ in range(2):
        with carrel.Client() as client, carrel.idempotency_key("step-1"):
            results.append([client.session(box.id).exec("echo $RANDOM$RANDOM").stdout for _ in range(2)])
    assert results[0] == results[1]
    assert results[0][0] != results[0][1]
    assert [(entry.key, entry.result["exit_code"]) for entry in box.journal(last=2)] == [("step-1", 0), ("step-1/2", 0)]


def test_a_harness_governs_its_agent(client):
    token = client.create_token("harness", tenant="python", scopes=["all"])
    policy = {"rules": [{"ask": "exec", "commands": ["sudo *"]}, {"deny": "file_read"}]}
    with (
        carrel.Client(token=token.token) as harness,
        harness.create("headless", policy=policy, budget={"actions": 2}, labels={"user": "u1"}) as box,
        carrel.Client(token=box.token) as agent,
        harness.events(box.id) as events,
        ThreadPoolExecutor() as pool,
    ):
        mine = agent.session(box.id)
        asking = pool.submit(mine.exec, "sudo whoami")
        assert next(event.entry for event in events if event.entry).op == "ask"
        harness.answer(harness.approvals(box.id)[0], "once")
        assert asking.result().stdout == "root\n"
        assert harness.check_policy("file_read", session=box.id).effect == "deny"
        mine.exec("mkdir out; echo handed >out/file")
        assert box.write_volume("out", "out").files == 1
        with pytest.raises(carrel.BudgetSpentError):
            mine.exec("true")
        assert box.usage().used.actions == 2
        assert box.freeze().frozen
        with pytest.raises(carrel.FrozenError):
            box.resume()
        with harness.create("headless", volumes=[{"name": "out"}]) as reader:
            assert reader.read_file("out/file") == b"handed\n"
            assert [holder.id for holder in harness.purge(labels={"user": "u1"}).held_by] == [reader.id]
    client.revoke_token(token)


def test_a_server_that_runs_alone_has_no_nodes(client):
    assert client.nodes() == []
    with pytest.raises(carrel.UnsupportedError, match="runs alone"):
        client.drain("a")
