"""The values that the fuzzer writes. Keys and words come from the source, so new ones are tried."""

import ast
import inspect
import json
import pkgutil
import re
from contextlib import suppress
from functools import cache
from importlib import import_module

from gangline import dialects

NAMES = ("a", "b", "c", "default")
NODES = tuple(f"n{number}" for number in range(6))
GPU, HOST, RACK = "nvidia.com/gpu", "kubernetes.io/hostname", "gangline.dev/rack"
SCHEDULERS = ("gangline", "volcano", "yunikorn", "kai-scheduler", "hami-scheduler")

INTEGERS = (-(2**63), -1, 0, 1, 2, 3, 9, 10**5, 10**5 + 1, 2**31 - 1, 2**31, 10**12 - 1, 2**63 - 1)
FLOATS = (-1e308, -1, 0, 1e-300, 0.5, 2, 1e18, 1e308)
NUMERALS = (*map(str, INTEGERS), "1", "2", "0", "9" * 63, "9" * 5000, "\u0663", "\u00b2", "50%")
QUANTITIES = (
    *("0", "1", "2", "8", "1n", "500m", "20Gi", "8Ei", "1e15", "9e30", "1e400", "1e9999"),
    *("-1", "9" * 60, 10**18, 0.5),
)
DURATIONS = ("0s", "1ms", "1s", "2s", "1h", "9999999999", "1e99", "-1h", "1h" * 9000)
TIMES = (
    *("0000-01-01T00:00:00Z", "0001-01-01T00:00:01Z", "0001-01-01T00:00:00+23:59"),
    *("1969-12-31T23:59:59Z", "2020-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59"),
)
LABEL_KEYS = (HOST, RACK, "app", "nvidia.com/gpu.product", "nvidia.com/gpu.memory", "no/such")
PATTERNS = ("n[0-3]", "(", "(.*)*(.*)*x", "(a|aa)+$", "a{99999999999}", "(" * 3000 + ")" * 3000)
_LIST = "[" + ",".join(["1"] * 300) + "]"
EXPRESSIONS = (
    *("true", "false", "device.driver == 'gpu.test'", "1 / 0 == 1"),
    "device.capacity['gpu.test'].memory.compareTo(quantity('1e400')) < 0",
    "device.attributes['gpu.test'].version.isGreaterThan(semver('x'))",
    f"{_LIST}.all(a, {_LIST}.all(b, a == b))",
    " && ".join(["device.driver != 'x'"] * 300),
)
ODD_TEXT = (
    *(
        "",
        " ",
        "nan",
        "inf",
        "1/0",
        "\x00\x1b[31m",
        "\U0001f600" * 9000,
        "../..?#%",
        "a,b",
        "@name",
    ),
    *("x" * 63, "x" * 253, "a" * 200 + "!", "x" * 200_000, "a." * 50_000 + "a", "[" * 5000),
    ",".join(f"k{number}" for number in range(20_000)),
)


def _task_groups(number, pods):
    size = {"minMember": pods, "minResource": {GPU: 1}}
    return json.dumps([{"name": f"t{each}", **size} for each in range(number)])


_JSON = (
    *(_task_groups(*size) for size in ((1, 2), (2, 1), (1, 10**5), (1, -1), (3000, 1))),
    *("[]", "{}", "null", '{"nvidia.com/gpu": "1e400"}', '[{"nvidia.com/gpumem": 1000}]'),
    json.dumps({"user": "a" * 300 + "!", "groups": ["a" * 60 + "!"] * 3000}),
    *(json.dumps([{"topology": RACK, "size": 1}] * number) for number in (1, 4000)),
)
_FOR_NAMES_LIKE = {
    "expression": EXPRESSIONS,
    "pattern|users|^groups": PATTERNS,
    "task-groups|user.info|constraints|gpu-requests|namespace.(quota|guar)|why-fields": _JSON,
    "Parameters": ("placeholderTimeoutInSeconds=1 gangSchedulingStyle=Hard", "=", "a=b c"),
    "Time$|Timestamp|At$|started|admitted|drain-by": TIMES,
    "limit|Limit|[Rr]un[Tt]ime|timeout|seconds|duration": DURATIONS,
    "fraction$": ("0.5", "1", "0.0001", ".25"),
    "memory": QUANTITIES[:12],
    "topology|Key|^key|Label|Level|placement": LABEL_KEYS,
    "min-|size|count|index|num-|rank|retri|tier|slots|devices|replicas|Apps|parallel|version"
    "|Available|Unavailable|keeper": NUMERALS,
    "preempt.ble|sweep|mix-|slices|fast|allow|fake|guest|prepared|suspended": ("true", "false"),
    "nodeName|selected-node|^values": NODES,
    "schedulerName": SCHEDULERS,
    "[Nn]ame|[Qq]ueue|[Pp]arent|[Cc]ohort|[Cc]lass|group|gang$|user|app|charged|flavors": NAMES,
}
# These keys are put together while they are read, or have no prefix to tell them by.
_OTHER_KEYS = (
    *("queue", "project", "runai/queue", "priorityClassName", "applicationId", "pod-group-name"),
    *("gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name"),
    *("spark-role", "spark-app-selector", "pod-template-hash", "sla-waiting-time"),
    *(f"kueue.x-k8s.io/podset-{word}-topology" for word in ("required", "preferred")),
    *(
        f"kai.scheduler/{part}topology-{word}-placement"
        for part in ("", "segment-")
        for word in ("required", "preferred")
    ),
    *(
        f"yunikorn.apache.org/{name}"
        for name in ("user.info", "namespace.quota", "namespace.guaranteed", "namespace.maxApps")
    ),
)
_PREFIXED = re.compile(r"[-a-z0-9]+(\.[-a-z0-9]+)+/(?!v\d\w*$)\w([-.\w]*\w)?")


@cache
def _strings_in(module_name):
    """The module's literals, and what it makes of them and its constants by joining."""
    module, found = import_module(module_name), set()
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.Constant | ast.BinOp | ast.JoinedStr):
            with suppress(Exception):  # It has a local variable.
                found.add(repr(eval(ast.unparse(node), dict(vars(module)))))
    found.update(repr(value) for value in vars(module).values() if isinstance(value, str))
    return sorted(each[1:-1] for each in found if each.startswith("'"))


def _dialect_strings():
    modules = pkgutil.walk_packages(dialects.__path__, f"{dialects.__name__}.")
    return {text for module in modules for text in _strings_in(module.name)}


KEYS = tuple(sorted({*filter(_PREFIXED.fullmatch, _dialect_strings()), *_OTHER_KEYS}))
"""Every label and annotation key that a dialect reads. Resources' names are among them."""
RESOURCES = (
    *("cpu", "memory", "pods", "storage", "hugepages-2Mi", "jobs", "requests.cpu", "count/pods"),
    *(GPU, GPU, GPU, f"requests.{GPU}", f"{GPU}.shared", "nvidia.com/mig-1g.10gb", "amd.com/gpu"),
    *(key for key in KEYS if re.match(r"nvidia.com/gpu(mem|cores)|volcano.sh/v?gpu", key)),
)


@cache
def words_near(module_name):
    """The single words in the module's package, among which are its fields' enumerations."""
    package = import_module(module_name.rpartition(".")[0])
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    texts = {text for module in modules for text in _strings_in(module.name)}
    return sorted(text for text in texts if re.fullmatch("[-A-Za-z]{2,30}", text))


@cache
def texts_for(name):
    """Values that a field or key of this name may take, at their extremes. May be empty."""
    return next((texts for like, texts in _FOR_NAMES_LIKE.items() if re.search(like, name)), ())


ANY_TEXT = (*NAMES, *NUMERALS, *DURATIONS, *TIMES, *_JSON, "true", "0.5")
