"""A server's certificate, as its Secret changes."""

import json
import os
import ssl
from base64 import b64encode
from itertools import count

from gangline.kube.certificates import SECRET_KEYS, Authority, tls_in
from gangline.kube.kept_certificate import kept_certificate
from tests.kube.wire import OK, Server, client_of, reply, talk


async def test_a_renewed_certificate_is_used_unless_it_is_broken_or_another_authority_s(tmp_path):
    authority, times = Authority("test"), count(1)
    trusting = ssl.create_default_context(cadata=authority.certificate.decode())

    def mount(*contents):
        for name, content in zip(SECRET_KEYS, contents, strict=True):
            (tmp_path / name).write_bytes(content)
            os.utime(tmp_path / name, (0, next(times)))

    async def answers_as(name):
        async with client_of(server.url, trusting, server_name=name) as client:
            return await client.get("/") == b"ok"

    mount(*authority.server("first.test"), authority.certificate)
    async with Server(OK, OK, OK, OK, tls=tls_in(tmp_path)[0]) as server:
        assert await answers_as("first.test")
        mount(*authority.server("second.test"), authority.certificate)
        assert await answers_as("second.test")
        mount(b"half written", b"", authority.certificate)
        assert await answers_as("second.test")
        other = Authority("other")
        mount(*other.server("third.test"), other.certificate)
        assert await answers_as("second.test")


async def test_a_copy_that_loses_the_race_takes_the_winner_s_certificate():
    empty = {"metadata": {"resourceVersion": "1"}}
    filled = empty | {"data": dict.fromkeys(SECRET_KEYS, b64encode(b"theirs").decode())}
    before, after = (reply(200, json.dumps(each).encode()) for each in (empty, filled))
    async with talk(before, reply(409), after) as (server, client):
        files = await kept_certificate(client, "ns", "secret", "a.test")
    assert files == dict.fromkeys(SECRET_KEYS, b"theirs")
    assert json.loads(server.heard[1].body)["metadata"] == empty["metadata"]
