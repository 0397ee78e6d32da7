import json
import subprocess
from pathlib import Path

import pytest

from gangline.errors import InputError
from gangline.inputs.documents import parse_documents, read_documents

SCALARS = "y N yes Off true ~ 1e3 0o755 0755 08 0x1F 1_000 +5 .5 1.0 12:30:00 2001-01-01 = 500m '7'"


def parse(text):
    return [document.data for document in parse_documents(Path("f.yaml"), text)]


def spec_for_kubectl(binaries, home, text):
    command = [binaries / "kubectl", "label", "--local", "-f-", "a=b", "-ojson"]
    output = subprocess.check_output(command, input=text.encode(), env={"HOME": str(home)})
    return {key: value for key, value in json.loads(output)["spec"].items() if value is not None}


def test_scalars_read_as_the_real_kubectl_reads_them(binaries, tmp_path):
    fields = "".join(f"  k{index}: {text}\n" for index, text in enumerate(SCALARS.split()))
    text = f"apiVersion: x/v1\nkind: X\nmetadata: {{name: x}}\nspec:\n{fields}"
    theirs = spec_for_kubectl(binaries, tmp_path, text)
    assert json.dumps(parse(text)[0]["spec"], sort_keys=True) == json.dumps(theirs, sort_keys=True)


def test_lists_anchors_merges_and_empty_documents():
    text = "---\n---\nkind: List\nitems:\n- &a {kind: A, x: 1, gone: null}\n- {<<: *a, kind: B}\n"
    assert parse(text) == [{"kind": "A", "x": 1}, {"kind": "B", "x": 1}]


def test_an_alias_means_the_latest_anchor_as_for_the_real_kubectl(binaries, tmp_path):
    spec = "{a: &x {k: 1}, b: *x, c: &x {k: 2}, d: *x, e: &x [&x 3, *x], f: *x}"
    text = f"apiVersion: x/v1\nkind: X\nmetadata: {{name: x}}\nspec: {spec}"
    assert parse(text)[0]["spec"] == spec_for_kubectl(binaries, tmp_path, text)


def test_a_list_may_name_its_kind_last_or_merge_its_items():
    assert parse("items: [{kind: A}]\nkind: List") == [{"kind": "A"}]
    assert parse("x: &x {items: [{kind: A}]}\n<<: [{}, *x]\nkind: List") == [{"kind": "A"}]
    assert parse("items: [1]\nkind: A") == [{"items": [1], "kind": "A"}]


def test_an_item_knows_its_own_lines():
    text = "kind: List\nitems:\n- a: &x 7\n- b: 1\n  a: |\n    one\n    two\n  c: *x\n"
    _, second = parse_documents(Path("f.yaml"), text)
    assert [second.line(each) for each in ("", "a", "two", "7", "absent")] == [4, 5, 7, 3, 4]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_with_tabs_and_windows_line_ends(tmp_path, encoding):
    (tmp_path / "a.json").write_bytes('{\r\n\t"kind": "é"\r\n}\r\n'.encode(encoding))
    assert [document.data for document in read_documents([tmp_path])] == [{"kind": "é"}]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [\n", r"f.yaml:3: this is not valid YAML"),
        ("a: 1\n---\njust words\n", "f.yaml:3: expected an object"),
        ("[" * 100_000, "f.yaml:1: .*nest"),
        (BOMB, "aliases expand too far"),
        ("a: &a [*a]", "aliases expand too far"),
        ("a: &a 1\n---\nb: *a", "f.yaml:3: .*undefined alias"),
    ],
    ids=["syntax", "not an object", "deep", "bomb", "cycle", "another document's anchor"],
)
def test_bad_yaml_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)
