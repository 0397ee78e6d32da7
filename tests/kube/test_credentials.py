import pytest
import yaml
from kubernetes.config import incluster_config

from gangline.errors import InputError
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
