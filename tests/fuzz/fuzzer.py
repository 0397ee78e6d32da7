"""Creates, edits and deletes objects at random, and plays the operators and the kubelets."""

import json
import random
from collections import Counter
from contextlib import suppress

from gangline.dialects.core.apps import DEPLOYMENT, STATEFUL_SET
from gangline.dialects.core.objects import NAMESPACE, NODE, PRIORITY_CLASS
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.resource_quota import RESOURCE_QUOTA
from gangline.dialects.jobs.job import JOB
from gangline.dialects.registry import JOBS, KINDS, QUEUES, SETTING_KINDS
from gangline.dialects.schedulers.volcano.flows.objects import FLOW_KINDS
from gangline.dialects.schedulers.volcano.spec import COMMAND
from gangline.dialects.schedulers.volcano.spec import JOB as VOLCANO_JOB
from gangline.dialects.schedulers.yunikorn.config import KEY, File
from gangline.dialects.webhook.mutation import templates_in
from tests.fuzz.damage import Damage, encoded
from tests.fuzz.seeds import Seeds

ALL_KINDS = (*KINDS, COMMAND, *FLOW_KINDS)
WORK = ("one", "two")
HOME = "volcano-system"
NAMESPACES = (*WORK, HOME, "yunikorn")
_JOBS = {each.kind: each for each in JOBS}
_QUEUES = {each.kind for each in QUEUES if not (each.kind.namespaced or each.kind.only)}
# A change of settings has every gang read again, which would take most of the time.
_WEIGHTS = dict.fromkeys((*SETTING_KINDS, NAMESPACE), 0.3)
_WEIGHTS |= {POD: 24, NODE: 2, JOB: 4, VOLCANO_JOB: 2}
_GIANT_BYTES = 20_000
_ROLES = ("launcher", "worker", "node", "headgroup")


class Fuzzer:
    """Acts through an `api`, whose writes return the object, or None if they are refused."""

    def __init__(self, seed, api, giants=1.0, number=0, of=1):
        """`giants` is the share of the very large objects that is sent. They are slow to store.

        Several fuzzers can work at once. Each has its own kinds, and its own names for pods.
        """
        self._number, self._of = number, of
        own = (k for i, k in enumerate(ALL_KINDS) if (0 if k in _QUEUES else i % of) == number)
        self._weights = {kind: _WEIGHTS.get(kind, 1) for kind in own} | {POD: _WEIGHTS[POD] / of}
        self._giant_odds, self._giants = giants, []
        self.accepted, self.refused, self.edited = Counter(), Counter(), Counter()
        self._api, self.chance = api, random.Random(seed * of + number)
        self._seeds, self._damage = Seeds(self.chance), Damage(self.chance)
        self._made = {}

    def furnish(self):
        """Make the nodes and classes that most pods need, and one of each other kind."""
        for kind in self._weights:
            names = self._names_for(kind)
            for name in names if kind in (NODE, PRIORITY_CLASS) else names[:1]:
                self._create(kind, name, odds=0)

    def step(self):
        chance = self.chance
        act = chance.choices((self._add, self._edit, self._remove, self._run_pods), (14, 3, 1, 2))
        (act[0] if self._made else self._add)()

    def damaged_job(self):
        job = self._seeds.Job("") | {"apiVersion": JOB.api_version, "kind": JOB.name}
        job["metadata"]["name"] = "preview"
        self._harm(JOB, job)
        return job

    def _add(self):
        (kind,) = self.chance.choices([*self._weights], [*self._weights.values()])
        self._create(kind, self.chance.choice(self._names_for(kind)), odds=0.6)

    def _names_for(self, kind):
        names = self._seeds.names_for(kind)
        return names[self._number :: self._of] if kind is POD else names

    def _create(self, kind, name, odds):
        manifest = self._seeds.maker(kind)(name)
        if KEY in manifest.get("data", ()) and self.chance.random() < odds:
            self._damage.to_field(settings := self._seeds.queues_yaml(), File)
            manifest["data"][KEY] = encoded(settings).decode()
        if kind in _QUEUES:  # Queues of one name break each other, which would leave none to use.
            for other in sorted(_QUEUES - {kind}, key=lambda each: each.path()):
                if other.name != "Cohort" != kind.name and self.chance.random() < 0.9:
                    self._delete((other, "", name))
        namespace = self.chance.choice(WORK) if kind.namespaced else ""
        if kind is RESOURCE_QUOTA:
            namespace = WORK[0]
        elif kind.only:
            namespace = "yunikorn" if name.startswith("yunikorn") else HOME
        sound = json.loads(json.dumps(manifest))
        if made := self._send(kind, namespace, name, manifest, odds):
            self._make_pods(kind, made, sound)

    def _send(self, kind, namespace, name, manifest, odds):
        manifest = json.loads(json.dumps(manifest))
        manifest |= {"apiVersion": kind.api_version, "kind": kind.name}
        manifest.setdefault("metadata", {})
        while self.chance.random() < odds:
            self._harm(kind, manifest)
            odds /= 2
        manifest["metadata"] |= {"name": name, "namespace": namespace}
        if not self._is_sent(key := (kind, namespace, name), manifest):
            return None
        self._delete(key)
        made = self._api.create(kind, manifest)
        (self.accepted if made else self.refused)[kind] += 1
        if made:
            self._made[key] = manifest
        return made

    def _harm(self, kind, manifest, parts=None):
        if self.chance.random() < 0.6 or not isinstance(manifest.get("metadata"), dict):
            self._damage.to_field(manifest, kind.fields, parts)
            return
        holder = self.chance.choice([manifest, *templates_in(manifest)])
        if isinstance(holder.setdefault("metadata", {}), dict):
            self._damage.to_keys(holder["metadata"])

    def _make_pods(self, kind, made, sound):
        """Make the pods that the object's operator would, more or less."""
        if kind is VOLCANO_JOB or kind not in (*_JOBS, DEPLOYMENT, STATEFUL_SET):
            return
        meta, templates = made["metadata"], [*templates_in(sound)] or [self._seeds.Pod("")]
        owner = {"apiVersion": kind.api_version, "kind": kind.name, "controller": True}
        owner |= {"name": meta["name"], "uid": meta["uid"]}
        if kind is DEPLOYMENT:
            owner |= {"kind": "ReplicaSet", "name": f"{meta['name']}-1"}
        for number in range(self.chance.randint(0, 3)):
            pod = templates[min(number, len(templates) - 1)]
            labels = pod["metadata"]["labels"] | {"pod-template-hash": "1"}
            if role := kind in _JOBS and _JOBS[kind].role_label:
                labels[role] = "worker" if number else self.chance.choice(_ROLES)
            own = pod["metadata"] | {"labels": labels, "ownerReferences": [owner]}
            name = f"{kind.plural}-{number}"
            self._send(POD, meta["namespace"], name, pod | {"metadata": own}, odds=0.2)

    def _edit(self):
        kind, namespace, name = key = self.chance.choice(list(self._made))
        if kind is NAMESPACE and self.chance.random() < 0.5:
            name = self.chance.choice(WORK)
        old = self._made[key]
        new = json.loads(json.dumps(old))
        self._harm(kind, new, ("metadata", "status") if kind is POD else None)
        patch = {part: value for part, value in new.items() if value != old.get(part)}
        if "metadata" in patch:
            patch["metadata"]["name"] = name
        self._patch(kind, namespace, name, patch)

    def _patch(self, kind, namespace, name, patch):
        if patch and self._is_sent((kind, namespace, name), patch):
            self.edited[kind] += bool(self._api.patch(kind, namespace, name, patch))

    def _is_sent(self, key, body):
        if len(encoded(body)) < _GIANT_BYTES:
            return True
        if is_sent := self.chance.random() < self._giant_odds:
            self._giants.append(key)
        return is_sent

    def remove_giants(self):
        while self._giants:
            self._delete(self._giants.pop())

    def _remove(self):
        key = self.chance.choice(list(self._made))
        if key[0] not in (NODE, PRIORITY_CLASS) or self.chance.random() < 0.3:
            self._delete(key, grace=None if key[0] is POD else 0)

    def _delete(self, key, grace=0):
        if key in self._made:
            self._api.delete(*key, grace)
            if grace == 0:
                del self._made[key]

    def _run_pods(self):
        """Move a few pods on: those that are bound run or end, and those that were stopped go."""
        for namespace, name, is_leaving in () if self._number else self._api.bound_pods():
            if is_leaving:
                self._api.delete(POD, namespace, name, 0)
                with suppress(KeyError):
                    del self._made[POD, namespace, name]
                continue
            patch = {"status": self._seeds.pod_status()}
            if self.chance.random() < 0.3:
                self._damage.to_field(patch, POD.fields, ("status",))
            self._patch(POD, namespace, name, patch)
