"""The environment's proxy, and the hosts that go around it."""

import os

import pytest
import yaml

from gangline.client.session import Session
from gangline.dialects.native.server_address import ServerAddress
from gangline.errors import GanglineError
from gangline.kube.client import Client, first_contact
from gangline.kube.credentials import Login
from gangline.kube.proxies import proxy_for
from tests.kube.wire import OK, Server, Tunnel, client_of, reply

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def login(folder, **cluster):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "c", "user": {"token": "t"}}],
    }
    (folder / "config").write_text(yaml.safe_dump(config))
    return Login(folder / "config")


@pytest.mark.parametrize(
    ("exceptions", "direct", "proxied"),
    [
        ("", "localhost 127.0.0.1:6443 127.8.8.8 [::1]", "api.test 192.0.2.1"),
        ("corp.test", "corp.test api.corp.test:6443 A.CORP.test", "notcorp.test corp.test.org"),
        (".corp.test", "api.corp.test", "corp.test"),
        ("*.corp.test", "a.b.corp.test", "corp.test"),
        (" a.test , B.TEST,,", "a.test b.test", "c.test"),
        ("a.test:6443,b.test:443", "a.test:6443 b.test", "a.test b.test:6443"),
        ("192.0.2.1", "192.0.2.1:6443", "192.0.2.10"),
        ("192.0.2.1:443", "192.0.2.1", "192.0.2.1:6443"),
        ("192.0.2.9/25", "192.0.2.1 192.0.2.127:1", "192.0.2.128 [2001:db8::1] api.test"),
        ("2001:db8::/64", "[2001:db8::5]", "[2001:db8:1::5] 192.0.2.1"),
        ("2001:db8::1,[2001:db8::2]:443", "[2001:db8:0::1]:1 [2001:db8::2]", "[2001:db8::2]:1"),
        ("2.1,.1", "", "192.0.2.1"),
        (":443,[,a.test:x,192.0.2.0/99,b.test", "b.test", "a.test 192.0.2.1"),
        ("a.test,*", "b.test 192.0.2.1", ""),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, exceptions, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("no_proxy", exceptions)
    wanted = dict.fromkeys(direct.split()) | dict.fromkeys(proxied.split(), PROXY)
    assert {host: proxy_for(f"https://{host}/a") for host in wanted} == wanted


def test_each_scheme_has_its_variable_and_capitals_come_first(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://all.test")
    monkeypatch.setenv("https_proxy", "small.test:1")
    assert [*map(proxy_for, ["https://a.test", "http://a.test"])] == ["http://small.test:1", None]
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    assert proxy_for("https://a.test") == PROXY


def test_a_kubeconfig_s_own_proxy_has_no_exceptions(monkeypatch, tmp_path):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", "api.test")
    assert login(tmp_path, server="https://other.test").load().proxy == PROXY
    assert login(tmp_path, server="https://api.test").load().proxy is None
    own = {"server": "https://api.test", "proxy-url": "http://own.test"}
    assert login(tmp_path, **own).load().proxy == "http://own.test"


async def test_a_sandbox_is_reached_directly_and_a_far_cluster_by_proxy(
    monkeypatch, tmp_path, keys
):
    trusting = {"insecure-skip-tls-verify": True}
    async with Server(OK, OK, tls=keys.server("api.test")) as server, Tunnel(server.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        for url in (server.url, "https://api.test"):
            async with Client(login(tmp_path, server=url, **trusting).load) as client:
                assert await client.get("/") == b"ok"
    assert [each.line for each in proxy.heard] == ["CONNECT api.test:443 HTTP/1.1"]


async def test_serve_is_asked_through_the_proxy_which_sees_no_token(monkeypatch):
    async with Server(reply(403)) as proxy, client_of(proxy.url, authorization="Bearer t") as api:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:password@{proxy.address}")
        session = Session(api, "ns", ServerAddress("https://serve.test"), insists=True)
        with pytest.raises(GanglineError, match=r"no answer: the proxy refused with status 403$"):
            await session.ask("jobs", dict)
    (asked,) = proxy.heard
    assert asked.line == "CONNECT serve.test:443 HTTP/1.1"
    assert "X-Gangline-Token" not in asked.headers


async def test_a_proxy_that_bars_the_api_server_is_met_with_advice(monkeypatch, tmp_path):
    async with Server(reply(403)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        async with Client(login(tmp_path, server="https://api.test").load) as client:
            with pytest.raises(GanglineError, match=r"add api\.test to NO_PROXY"):
                await first_contact(client)
