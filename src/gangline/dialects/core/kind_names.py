"""What the KIND of `KIND/NAME` can be: kubectl's spellings, and the one that `jobs` prints."""

from gangline.dialects.core.objects import Kind

_VOLCANO_JOB = "job.batch.volcano.sh"
_OTHER_NAMES = {
    "vcjob": _VOLCANO_JOB,
    "vj": _VOLCANO_JOB,
    "volcanojob": _VOLCANO_JOB,
    "pg": "podgroup",
    "lws": "leaderworkerset",
}


def is_called(kind: Kind, word: str) -> bool:
    """Whether the word, such as `rayjobs` or `job.batch`, means the kind. No word means any."""
    name, _, group = _OTHER_NAMES.get(word.lower(), word.lower()).partition(".")
    return name in ("", kind.name.lower(), kind.plural) and group in ("", kind.group)
