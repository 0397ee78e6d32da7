import json
import math
import time

import pytest
import yaml
from kubernetes.config import incluster_config

from gangline.errors import GanglineError, InputError
from gangline.kube.certificates import Authority
from gangline.kube.credentials import Login


def write_config(path, name, current=True):
    config = {
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
        "users": [{"name": name, "user": {"token": name}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
    path.write_text(yaml.safe_dump(config | ({"current-context": name} if current else {})))
    return path


def test_the_first_file_that_names_a_context_wins_as_in_kubectl(tmp_path, monkeypatch):
    files = [write_config(tmp_path / name, name, current=name != "a") for name in "abc"]
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    credentials = Login().load()
    assert (credentials.server, credentials.authorization) == ("https://b.invalid", "Bearer b")
    assert Login(context="a").load().server == "https://a.invalid"


def test_switching_context_does_not_move_a_running_scheduler(tmp_path, monkeypatch):
    first, second = (write_config(tmp_path / name, name) for name in "ab")
    monkeypatch.setenv("KUBECONFIG", f"{first}:{second}")
    login = Login()
    login.load()
    write_config(first, "a", current=False)
    assert login.load().server == "https://a.invalid"


def test_without_a_kubeconfig_the_service_account_is_used_and_reread(tmp_path, monkeypatch):
    token, authority = tmp_path / "token", tmp_path / "ca.crt"
    authority.write_bytes(Authority("test").certificate)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(authority))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    login = Login()
    for secret in ("first", "rotated"):
        token.write_text(secret)
        assert login.load().authorization == f"bearer {secret}"


@pytest.mark.parametrize("content", ["", "a: [", "just text", "current-context: gone"])
def test_a_broken_kubeconfig_is_named(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(InputError, match=str(tmp_path / "config")):
        Login(tmp_path / "config").load()


def with_plugin(path, status, **user):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    plugin = {"apiVersion": version, "command": "printf", "args": ["%s", answer]}
    config = yaml.safe_load(write_config(path, "a").read_text())
    config["users"][0]["user"] = {"exec": plugin, **user}
    path.write_text(yaml.safe_dump(config))
    return Login(path)


def test_a_plugin_s_nulls_count_as_left_out(tmp_path):
    lasting = with_plugin(tmp_path / "a", {"token": "t", "expirationTimestamp": None}).load()
    assert (lasting.authorization, lasting.renew_at) == ("Bearer t", math.inf)
    certificate, key = map(bytes.decode, Authority("test").administrator())
    status = {"token": None, "clientCertificateData": certificate, "clientKeyData": key}
    certified = with_plugin(tmp_path / "b", status).load()
    assert certified.authorization is None
    assert certified.tls is not certified.faceless_tls


def test_a_plugin_is_asked_again_before_its_token_expires(tmp_path):
    expiry = time.time() + 1000
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S.123456789Z", time.gmtime(expiry))
    login = with_plugin(tmp_path / "a", {"token": "t", "expirationTimestamp": stamp})
    assert expiry - 300 < login.load().renew_at < expiry - 100


@pytest.mark.parametrize("status", [None, {}, {"token": 1}, {"clientCertificateData": "alone"}])
def test_a_plugin_that_gives_no_identity_fails_unless_a_token_is_given(tmp_path, status):
    with pytest.raises(GanglineError, match="the credential plugin of context a failed"):
        with_plugin(tmp_path / "a", status).load()
    assert with_plugin(tmp_path / "b", status, token="own").load().authorization == "Bearer own"
