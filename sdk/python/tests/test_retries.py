"""When a call is made again. These tests bring their own server, which follows a script."""

import asyncio
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import carrel

HANG_UP, DONE, BAD_GATEWAY = None, (204, ""), (502, "a proxy's page")
FROZEN = (409, json.dumps({"code": "frozen", "detail": "it is frozen"}))


class Scripted(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.keys.append(self.headers["Idempotency-Key"])
        if (step := self.server.script.pop(0)) is not HANG_UP:
            self.send_response(step[0])
            self.end_headers()
            self.wfile.write(step[1].encode())

    do_DELETE = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.script, server.keys, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def delete_blocking(url, **options):
    with carrel.Client(url, "token", **options) as client:
        client.session("a").delete()


def delete_async(url, **options):
    async def delete():
        async with carrel.AsyncClient(url, "token", **options) as client:
            await client.session("a").delete()

    asyncio.run(delete())


@pytest.fixture(params=[delete_blocking, delete_async])
def delete(request):
    return request.param


def test_each_try_of_a_call_has_one_key_and_the_next_call_another(server, delete):
    server.script = [HANG_UP, BAD_GATEWAY, DONE, DONE]
    delete(server.url)
    delete(server.url)
    first, later = server.keys[0], server.keys[3]
    assert server.keys == [first, first, first, later]
    assert len({first, later, None}) == 3


def test_a_refusal_is_not_tried_again(server, delete):
    server.script = [FROZEN, DONE]
    with pytest.raises(carrel.FrozenError):
        delete(server.url)
    assert server.script == [DONE]


def test_with_no_time_to_retry_a_lost_answer_is_an_unknown_outcome(server, delete):
    server.script = [HANG_UP, DONE]
    with pytest.raises(carrel.OutcomeUnknownError):
        delete(server.url, retry_seconds=0)
    assert server.keys == [None]


def test_chosen_keys_are_numbered(server, delete):
    server.script = [DONE, DONE]
    with carrel.idempotency_key("job"):
        delete(server.url)
        delete(server.url)
    assert server.keys == ["job", "job/2"]


def test_an_upload_from_a_file_is_sent_once(server):
    server.script = [HANG_UP, DONE]
    with carrel.Client(server.url, "token") as client, pytest.raises(carrel.OutcomeUnknownError):
        client.session("a").write_file("note", io.BytesIO(b"text"))
    assert server.script == [DONE]
