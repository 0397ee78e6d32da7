"""Random histories in which teams share the cluster, and controllers make stopped pods again."""

from msgspec.structs import replace

from gangline.model import facts
from gangline.model.facts import Budget, Count, Stage, Terms
from gangline.model.policy import ALL_GROUNDS, Order, Queue, State
from gangline.model.quantity import GPU
from gangline.model.quota import JOBS, model_meter
from tests.engine.history import History
from tests.support.facts import selecting, shape

PARENTS = {"org": "", "a": "org", "b": "org", "c": "", "default": ""}


class SharingHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        self.queues, self.budgets = {}, {}
        self.remade = set()
        # Plain pods fit more often, so those histories have more to evict.
        self.plain = seed % 2

    def everything(self):
        return [*super().everything(), *self.queues.values(), *self.budgets.values()]

    def begin(self):
        return [*super().begin(), *map(self._queue, PARENTS)]

    def events(self):
        more = {self.change_queue: 0.5, self.change_terms: 1, self.change_budget: 0.5}
        return super().events() | more | {self.obey: 8, self.submit: 12, self.finish: 4}

    def submit(self):
        gang, *pods = super().submit()
        draw = self.random
        terms = Terms(
            draw.choice(["a", "a", "b", "c", "c", "", "org"]),
            draw.choice(["", "ann", "bo"]),
            draw.choice([None, 100, 400, 2000]),
            preemptible=draw.choice([None, True, True, False]),
            grounds=ALL_GROUNDS if draw.random() < 0.9 else frozenset(),
        )
        self.gangs[gang.key] = replace(gang, terms=terms, priority=draw.choice([0, 0, 0, 0, 5]))
        return [self.gangs[gang.key], *pods]

    def obey(self, everyone=False):
        """Stopped pods take a step toward the exit, and those that are gone are made again."""
        changed = []
        for pod in [pod for pod in self.pods.values() if pod.uid in self.doomed]:
            if not everyone and self.random.random() < 0.3:
                continue
            if pod.node and not pod.terminating and not pod.finished:
                changed.append(self._change(pod.uid, terminating=True))
                continue
            changed.append(self._remove(pod.uid))
            if pod.uid in self.remade:
                changed.append(
                    self._pod(self.gangs[pod.gang], pod.role, self.asked.get(pod.uid, pod.shape))
                )
        return changed

    def change_queue(self):
        return [self._queue(self.random.choice(list(PARENTS)), closing=0.3)]

    def change_terms(self):
        if not self.gangs:
            return []
        gang = self.gangs[self.random.choice(sorted(self.gangs))]
        terms = replace(gang.terms, time_limit=self.random.choice([None, 50, 3000]))
        self.gangs[gang.key] = replace(gang, terms=terms)
        return [self.gangs[gang.key]]

    def change_budget(self):
        if self.budgets.pop("t0", None):
            return [facts.BudgetGone("ns", "t0")]
        selector = selecting("job", "t0").labels
        self.budgets["t0"] = Budget("ns", "t0", selector, Count(self.random.randint(1, 4)))
        return [self.budgets["t0"]]

    def advance_pod(self):
        starting = [pod for pod in self.pods.values() if pod.node and pod.stage is Stage.PENDING]
        return [
            self._change(pod.uid, stage=Stage.READY) for pod in starting
        ] or super().advance_pod()

    def _queue(self, name, closing=0.0):
        draw = self.random

        def sometimes(chance, meter, *amounts):
            return {meter: draw.choice(amounts)} if draw.random() < chance else {}

        chance = 0 if name == "org" else 0.5
        guarantee = sometimes(chance, draw.choice([GPU, GPU, model_meter("X")]), 4000, 6000)
        self.queues[name] = Queue(
            name,
            PARENTS[name],
            draw.choice([1, 1, 2]),
            guarantee=guarantee,
            cap=sometimes(0.3, GPU, 8000, 12000)
            | sometimes(0.2, model_meter("Y"), 0, 4000)
            | sometimes(0.1, JOBS, 2, 3),
            lending_limit=dict.fromkeys(guarantee, 2000) if draw.random() < 0.2 else {},
            order=draw.choice([None] * 4 + [Order.LEARNED, Order.STRICT, Order.GREEDY]),
            state=draw.choice([State.HOLD, State.DRAIN]) if draw.random() < closing else State.OPEN,
            min_run_time=draw.choice([None] * 5 + [100]),
        )
        return self.queues[name]

    def _node(self, name):
        self.nodes[name] = replace(super()._node(name), gpu_model="XY"[int(name[1:]) % 2])
        return self.nodes[name]

    def _shape(self, gang):
        if self.plain:
            return shape(self.random.choice([1, 1, 2, 4]), 1)
        return super()._shape(gang)
