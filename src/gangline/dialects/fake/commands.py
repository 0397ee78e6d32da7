"""What a container's command plainly implies of its end. The command is read, and never run."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple

from gangline.dialects.fake.shell import split_list
from gangline.model.quantity import parse_duration

TERMINATED = 143
KILLED = 137

_CANNOT_OPEN, _NOT_FOUND, _CANNOT_START = 2, 127, 128
SHELLS = ("sh", "bash", "ash", "dash")
_TIME = re.compile(r"infinity|inf|[0-9]{1,9}(?:\.[0-9]+)?[smhd]?")
_ENDLESS_LOOP = re.compile(r"(?:^|[;\n] *)while +(?:true|:) *[;\n]\s*do\b")
_LEAVES_LOOP = re.compile(r"\b(?:break|exit)\b")
_QUICK = frozenset(
    re.findall(
        r"\S+",
        """: true echo printf printenv date hostname pwd id whoami uname ls cd export set trap
        mkdir touch chmod chown ln rm sync""",
    )
)
# These images hold little but BusyBox, so one can tell what they lack.
_SMALL_IMAGES = ("busybox", "alpine", "nginx")
_USEFUL_ALONE = frozenset(
    re.findall(
        r"\S+",
        """sh bash ash dash busybox cat env top yes wait read ps df du free mount uptime nproc dmesg
        ifconfig netstat route arp lsof lsmod find tail head sort wc tee reboot halt poweroff init
        crond httpd syslogd clear sleep nvidia-smi python python3""",
    )
)


class Run(NamedTuple):
    """How long a process runs, and how it exits."""

    seconds: float
    """The run time, which is infinite for a process that runs until it is stopped."""
    exit_code: int = 0
    stop_code: int = KILLED
    """The exit code if it is stopped. A container's first process ignores SIGTERM by default."""


_SERVER = Run(math.inf, stop_code=0)
# Go's runtime exits with 2 on a SIGTERM that it cannot die of.
_GO_SERVER = Run(math.inf, stop_code=2)
# The subcommands of agnhost, which is the image of Kubernetes' own tests.
_AGNHOST = {
    "entrypoint-tester": Run(0.0),
    "help": Run(0.0),
    "netexec": _SERVER,
    "serve-hostname": _SERVER,
    "pause": _GO_SERVER,
    "test-webserver": _GO_SERVER,
    "porter": _GO_SERVER,
}


@lru_cache(maxsize=1024)
def implied_run(image: str, words: tuple[str, ...], *, has_files: bool = False) -> Run | None:
    """The run of a container's command and arguments, or None if they do not tell.

    `has_files` says that a volume may hold scripts that the image lacks.
    """
    name = re.split("[:@]", image.rpartition("/")[2])[0]
    if name == "agnhost" and (words or ("pause",))[0] in _AGNHOST:
        words = ("agnhost", *words)
    if not words:
        return _SERVER if name in ("nginx", "pause") else None
    return _Image(name in _SMALL_IMAGES, has_files).run(words, _CANNOT_START)


class _Image(NamedTuple):
    """What is known of the files that a command can use."""

    is_small: bool
    has_files: bool

    def run(self, words: Sequence[str], if_missing: int) -> Run | None:
        match words[0].rpartition("/")[2], *words[1:]:
            case ["sleep", *times] if times and all(map(_TIME.fullmatch, times)):
                return Run(sum(math.inf if "inf" in t else parse_duration(t) for t in times))
            case ["false", *_]:
                return Run(0.0, 1)
            case [program, *_] if program in _QUICK:
                return Run(0.0)
            case ["tail", "-f" | "-F", *_]:
                return Run(math.inf)
            case ["sshd", *flags]:
                return _SERVER if any(re.match("-[a-z]*D", each) for each in flags) else Run(0.0)
            case ["nginx", *flags]:
                return _SERVER if any("daemon off" in each for each in flags) else None
            case ["pause"]:
                return _SERVER
            case ["agnhost", *arguments]:
                return _AGNHOST.get(arguments[0] if arguments else "pause")
            # This is how `gangline run` ships a batch script.
            case ["sh", "-c", launcher, _, _, script, *_] if "SLURM_JOB_NODELIST" in launcher:
                return self._script(script, stops_at_error=False)
            case ["srun", *arguments] if task := [*dropwhile(lambda w: w[:1] == "-", arguments)]:
                return self.run(task, if_missing)
            case [shell, *arguments] if shell in SHELLS:
                return self._shell(arguments)
            # With arguments or a path, it more likely stands for somebody's real program.
            case [program] if self.is_small and re.fullmatch(r"[a-z][-\w]*", words[0]):
                return None if program in _USEFUL_ALONE else Run(0.0, if_missing)
        return None

    def _shell(self, arguments: Sequence[str]) -> Run | None:
        flags = ""
        for word in arguments:
            if word.startswith("-"):
                flags += "" if word.startswith("--") else word
            elif "c" in flags:
                return self._script(word, stops_at_error="e" in flags)
            else:
                is_missing = self.is_small and not self.has_files and word.endswith(".sh")
                return Run(0.0, _CANNOT_OPEN) if is_missing else None
        return None

    def _script(self, script: str, *, stops_at_error: bool) -> Run | None:
        if (loop := _ENDLESS_LOOP.search(script)) and not _LEAVES_LOOP.search(script, loop.end()):
            return Run(math.inf)
        if (steps := split_list(script)) is None:
            return None
        seconds, code = 0.0, 0
        for before, words, after in steps:
            if (before == "&&" and code) or (before == "||" and not code):
                continue
            if words[0] == "exit":
                given = words[1] if words[1:] else str(code)
                return Run(seconds, int(given) % 256) if re.fullmatch("[0-9]{1,9}", given) else None
            if words[0] == "set" and any(re.match("-[a-z]*e|errexit", w) for w in words[1:]):
                stops_at_error = True
            replaces_shell = words[0] == "exec" and len(words) > 1
            if not (run := self.run(words[replaces_shell:], _NOT_FOUND)):
                return None
            seconds, code = seconds + run.seconds, run.exit_code
            if replaces_shell:
                return run._replace(seconds=seconds)
            if seconds == math.inf or (code and stops_at_error and after == ";"):
                break
        return Run(seconds, code)
