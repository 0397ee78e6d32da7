"""A job's story as people read it."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo

from gangline.dialects.core.objects import parse_timestamp
from gangline.dialects.status.why import Answer, clock
from gangline.model import replace
from gangline.model.facts import GangKey
from gangline.model.quantity import counted
from gangline.model.story import STOPS, JobEvent, Story
from gangline.model.submission import JobState

_ENDS = ("Succeeded", "Failed")


def events_of(story: Story) -> tuple[JobEvent, ...]:
    """The recorded events, after the submission and with a note of any that were dropped."""
    first, rest = story.events[:1], story.events[1:]
    if story.omitted:
        gap = f"{counted(story.omitted, 'event')} from here on could not be kept"
        rest = (JobEvent(first[0].at, "Omitted", gap), *rest)
    return (submission(story.submitted, story.queue, story.user), *first, *rest)


def submission(at: str, queue: str, user: str) -> JobEvent:
    words = ("it was submitted", queue and f"to queue {queue}", user and f"by {user}")
    return JobEvent(at, "Submitted", " ".join(filter(None, words)))


def last_stop(events: Sequence[JobEvent]) -> JobEvent | None:
    """What ended the job's last run, unless it has started or ended since."""
    steps = (each for each in reversed(events) if each.event in (*STOPS, *_ENDS, "Started"))
    last = next(steps, None)
    return last if last and last.event in STOPS else None


def stop_clause(stop: JobEvent, when: str = "") -> str:
    """What follows the job's name, such as `was evicted at 12:10: it makes room for ...`."""
    return f"{STOPS[stop.event]}{f' at {when}' if when else ''}: {stop.message}"


def told_at(stop: JobEvent, now: float, zone: tzinfo | None) -> str:
    return stop_clause(stop, clock(now, zone, parse_timestamp(stop.at) or now))


def with_story(
    answer: Answer, events: Sequence[JobEvent], now: float, zone: tzinfo | None
) -> Answer:
    """The answer with the story and, if the job waits because it was stopped, a word on that."""
    stop = last_stop(events) if answer.cause else None
    message = f"{answer.message}\nIt {told_at(stop, now, zone)}." if stop else answer.message
    return replace(answer, message=message, story=tuple(events))


def story_lines(events: Sequence[JobEvent], now: float, zone: tzinfo | None) -> Iterator[str]:
    """The story as a table with no header, or nothing if the job has at most started."""
    if any(each.event not in ("Submitted", "Started") for each in events):
        times = [clock(now, zone, parse_timestamp(each.at) or now) for each in events]
        widths = max(map(len, times)), max(len(each.event) for each in events)
        for time, each in zip(times, events, strict=True):
            yield f"{time:>{widths[0]}}  {each.event:{widths[1]}}  {each.message}"


def exit_code_in(story: Story) -> int | None:
    if story.outcome is JobState.SUCCEEDED:
        return 0
    was_stopped = story.stop and story.stop.event == "TimeUp"
    failure = story.failure if story.outcome and not was_stopped else None
    return (failure.ending.exit_code or None) if failure else None


def kind_of(key: GangKey) -> str:
    return "VolcanoJob" if key.kind == "Job.batch.volcano.sh" else key.kind.partition(".")[0]
