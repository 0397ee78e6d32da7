"""Watches pods on the API server, and judges each state that it sees. It imports none of Gangline.

All that it knows of a pod's job is in the labels that the test gave the pod.
"""

import json
import threading
import time
import urllib.request
from collections import Counter, defaultdict
from contextlib import suppress
from fractions import Fraction
from http.client import HTTPException

GANG, MINIMUM, QUEUE = "check/gang", "check/minimum", "check/queue"


class Checker:
    def __init__(self, server, tls, gpus_per_node, caps, patience):
        self.violations, self.events, self.longest_partial = [], 0, 0.0
        self._server, self._tls = server, tls
        self._gpus_per_node, self._caps, self._patience = gpus_per_node, caps, patience
        self._pods = {}
        self._succeeded = defaultdict(set)
        self._partial_since = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        assert self._thread.is_alive()
        self._stopping.set()
        self._thread.join()

    def see(self, pods):
        self._pods = {pod["metadata"]["uid"]: pod for pod in pods}
        self._judge()

    def _run(self):
        while not self._stopping.wait(0.1):
            with suppress(OSError, HTTPException, json.JSONDecodeError):
                listing = json.load(self._open(""))
                self.see(listing["items"])
                self._follow(listing["metadata"]["resourceVersion"])

    def _follow(self, version):
        while not self._stopping.is_set():
            for event in map(
                json.loads, self._open(f"?watch=1&timeoutSeconds=2&resourceVersion={version}")
            ):
                if event["type"] == "ERROR":
                    return
                meta = event["object"]["metadata"]
                version, self._pods[meta["uid"]] = meta["resourceVersion"], event["object"]
                if event["type"] == "DELETED":
                    del self._pods[meta["uid"]]
                self.events += 1
                self._judge()
            self._judge()

    def _open(self, query):
        url = f"{self._server}/api/v1/namespaces/default/pods{query}"
        return urllib.request.urlopen(url, context=self._tls, timeout=10)

    def _judge(self):
        whole, cards, queues, running = Counter(), Counter(), Counter(), Counter()
        minimums = {}
        for pod in self._pods.values():
            meta, node, status = pod["metadata"], pod["spec"].get("nodeName"), pod["status"]
            labels, notes = meta["labels"], meta.get("annotations", {})
            if status["phase"] == "Succeeded":
                self._succeeded[labels[GANG]].add(meta["uid"])
            if status.get("reason", "").startswith(("OutOf", "Unexpected")):
                self._complain(f"the kubelet of {node} had no room for {meta['name']}")
            if not node or status["phase"] in ("Succeeded", "Failed"):
                continue
            gpus = int(
                pod["spec"]["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu", 0)
            )
            part = Fraction(notes.get("gangline.dev/gpu-fraction", 0))
            whole[node] += gpus
            if part:
                cards[node, notes["gangline.dev/devices"]] += part
            if "deletionTimestamp" not in meta:
                queues[labels[QUEUE]] += gpus + part
                running[labels[GANG]] += 1
                minimums[labels[GANG]] = int(labels[MINIMUM])
        whole.update(node for node, _ in cards)
        for node in (node for node, gpus in whole.items() if gpus > self._gpus_per_node):
            self._complain(f"{node} is overbooked")
        for card in (card for card, parts in cards.items() if parts > 1):
            self._complain(f"the card {card} is overbooked")
        for queue in (queue for queue, cap in self._caps.items() if queues[queue] > cap):
            self._complain(f"queue {queue} is over its cap")
        self._time_partial_gangs(
            g for g, n in running.items() if n + len(self._succeeded[g]) < minimums[g]
        )

    def _time_partial_gangs(self, partial):
        now = time.monotonic()
        self._partial_since = {gang: self._partial_since.get(gang, now) for gang in partial}
        for gang, since in self._partial_since.items():
            self.longest_partial = max(self.longest_partial, now - since)
            if now - since > self._patience:
                self._complain(f"{gang} has stayed partial")

    def _complain(self, violation):
        if violation not in self.violations:
            self.violations.append(violation)
