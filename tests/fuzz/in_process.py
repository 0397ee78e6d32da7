"""What `serve` does with objects, with no API server: it is cheap, and refuses almost nothing."""

import re
from collections import Counter
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import msgspec

from gangline.data import merged
from gangline.dialects.core.objects import CLAIM, NAMESPACE, NODE, VOLUME, timestamp
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.dra.objects import RESOURCE_CLAIM
from gangline.dialects.pods.pod import binding
from gangline.dialects.reader.notices import notices_on
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS, KINDS
from gangline.dialects.schedulers.volcano import spec as volcano
from gangline.dialects.schedulers.volcano.lifecycle import News, next_step
from gangline.dialects.schedulers.volcano.plugins import Plugins
from gangline.dialects.webhook.mutation import mutated
from gangline.engine import Engine
from gangline.errors import InputError
from gangline.live.jobs.suspender import Suspender
from gangline.live.kueue.mirror import Mirrored
from gangline.live.process import metrics
from gangline.live.status.gangs import GangStatus
from gangline.live.status.queues import QueueWriter
from gangline.live.watch.cache import ClusterCache
from gangline.model.decisions import Admit, Bind, Evict, Stop
from gangline.model.facts import Gang, Pod
from gangline.model.selectors import Effect, Operator
from gangline.records import codec
from gangline.records.validity import check
from gangline.views.jobs import list_jobs
from gangline.views.overview import overview
from gangline.views.pages.nodes import node_list
from gangline.views.pages.paging import FIRST_PAGES
from gangline.views.view import View
from tests.fuzz.damage import encoded
from tests.fuzz.fuzzer import NAMESPACES
from tests.fuzz.vocabulary import SCHEDULERS

_NO_CLIENT = SimpleNamespace()


def _is_refused(kind, text):
    """Whether it has an operator or an effect that `serve` relies on the API server to refuse."""
    is_checked = kind in (NODE, VOLUME, CLAIM, RESOURCE_CLAIM)
    words = re.findall(rb'"(?:operator|effect)": "([^"]*)"', text) if is_checked else ()
    return any(word.decode() not in {*Operator, *Effect} for word in words)


class InProcess:
    """Stands for both the API server and `serve`. Its reader raises what `serve` would contain."""

    def __init__(self):
        self.now, self.decided = 2e9, Counter()
        self.objects, self._numbers, self._fresh = {}, count(1), {}
        self.reader, self.engine = Reader(SCHEDULERS), Engine()
        self.cache = ClusterCache(_NO_CLIENT, self.reader, KINDS)
        self._due = {}
        self._status = GangStatus(
            self.reader, self.engine, self._due.setdefault, lambda *_: frozenset()
        )
        for name in NAMESPACES:
            self.create(NAMESPACE, {"metadata": {"name": name, "namespace": ""}})

    def create(self, kind, manifest):
        manifest = mutated(manifest, self.reader.store, SCHEDULERS)
        meta = manifest["metadata"]
        meta |= {"uid": f"uid-{next(self._numbers)}", "creationTimestamp": timestamp(self.now)}
        if kind is POD and isinstance(spec := manifest.get("spec"), dict):
            found = self.reader.store.priority_class(str(spec.get("priorityClassName")))
            spec["priority"] = min(max(found.value, -(2**31)), 2**31) if found else 0
        return self._put(kind, manifest)

    def patch(self, kind, namespace, name, patch):
        old = self.objects.get((kind, namespace, name))
        return old and self._put(kind, merged(old, patch))

    def delete(self, kind, namespace, name, grace):
        if grace != 0:
            leaving = {"metadata": {"deletionTimestamp": timestamp(self.now + 30)}}
            self.patch(kind, namespace, name, leaving)
            self._fresh[namespace, name] = True
        elif self.objects.pop((kind, namespace, name), None) and kind in KINDS:
            self.cache.watches[kind]._delete(namespace, name, "1")

    def bound_pods(self):
        fresh, self._fresh = self._fresh, {}
        return [(*name, is_leaving) for name, is_leaving in fresh.items()]

    def _put(self, kind, manifest):
        meta = manifest["metadata"]
        meta["resourceVersion"] = str(next(self._numbers))
        if _is_refused(kind, text := encoded(manifest)):
            return None
        self.objects[kind, *(name := (meta["namespace"], meta["name"]))] = manifest
        if kind in KINDS:
            watch = self.cache.watches[kind]
            watch.read_event(b'{"type": "MODIFIED", "object": %b}' % text)
            if item := self.reader.store.get(kind, name, kind.fields):
                notices_on(kind, item)
                if kind is volcano.JOB:
                    self._control(item)
        return manifest

    def _control(self, job):
        step = next_step(job, (), News(), self.now)
        msgspec.json.encode(step.status)
        if step.create:
            plugins = Plugins(job)
            msgspec.json.encode([plugins.objects(lambda: ("", "")), plugins.pod(*step.create[0])])

    def run_pass(self):
        self.now += 0.5
        self._mirror()
        facts, news = self.cache.take()
        for record in news:  # History and snapshots must be able to hold it.
            check(codec.decode(codec.encode(record), type(record)))
        for fact in facts:
            self.engine.learn(fact)
            if isinstance(fact, Gang):
                self._due[fact.key] = None
        for decision in self.engine.decide(self.now):
            self.decided[type(decision).__name__] += 1
            self._due[decision.gang] = None
            self._carry_out(decision)
        for key in [*self._due]:
            del self._due[key]
            msgspec.json.encode(list(self._status.writes(key, self.now)))
            self._correct(key)

    def _mirror(self):
        """Workloads are written between passes, when objects may be newer than their gangs."""
        for key in self.reader.queued_jobs():
            with suppress(InputError):
                layout = Mirrored.of(key, self.reader, self.engine).layout
                assert layout.digest and (layout.parts or not layout.is_complete)

    def _carry_out(self, decision):
        match decision:
            case Bind():
                for each in decision.placements:
                    notes = binding(each, decision)["metadata"]["annotations"]
                    patch = {"metadata": {"annotations": notes}, "spec": {"nodeName": each.node}}
                    self.patch(POD, each.pod.namespace, each.pod.name, patch)
                    self._fresh[each.pod.namespace, each.pod.name] = False
            case Admit():
                self.reader.quota_gate.admit(decision.gang)
            case Stop() | Evict():
                for stop in decision.stops if isinstance(decision, Evict) else [decision]:
                    self._status.stopped(stop, None)
                    for pod in stop.pods:
                        self.delete(POD, pod.namespace, pod.name, None)

    def _correct(self, key):
        suspender = Suspender(_NO_CLIENT, self.reader, self.engine, None, None, lambda key: False)
        if (found := suspender._find(key)) and (patch := suspender._correction(*found)):
            self.patch(DIALECTS[key.kind].kind, key.namespace, key.name, patch)

    def look(self):
        """Ask all that the dashboard, the metrics and the audit do."""
        self.run_pass()
        view = View(self.engine, self.now, list(self.cache.state), reader=self.reader)
        msgspec.json.encode([overview(view), list_jobs(view), node_list(view, FIRST_PAGES)])
        metrics.measure(view)
        msgspec.json.encode(QueueWriter(_NO_CLIENT, None, self.reader, self.engine)._patches())
        for explanation in self.engine.explain(self._status.waiting()):
            self._status.advise(explanation)
        check(self.engine.memory(self.now))
        assert not self.engine.audit(each for each in self.cache.state if isinstance(each, Pod))
