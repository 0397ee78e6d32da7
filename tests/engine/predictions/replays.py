"""Small made-up traces, played through the engine."""

import random

from gangline.model.facts import Terms
from gangline.model.policy import Order, Policy
from gangline.sim.simulation import Simulation
from gangline.sim.traces import TraceJob
from tests.support.facts import node, shape

MINUTE, HOUR, DAY = 60, 3600, 86400


def job(name, submitted, seconds, gpus=8, user="ann", priority=0):
    pods = [(shape(min(gpus, 8)), max(1, gpus // 8))]
    return TraceJob(name, 0, submitted, seconds, pods, priority, 0, Terms(submitter=user))


def play(jobs, nodes=1, order=Order.LEARNED, **options):
    for line, each in enumerate(jobs):
        each.line = line
    facts = [node(f"n{index}") for index in range(nodes)]
    simulation = Simulation(facts, Policy(order=order), **options)
    simulation.replay(jobs)
    return simulation


def starts(jobs, *arguments, **options):
    return {each.name: each.started for each in play(jobs, *arguments, **options).jobs.values()}


def busy_trace(seed, count):
    """Three users with habits of their own keep four nodes a little overloaded."""
    draw, now, jobs = random.Random(seed), 0, []
    for index in range(count):
        now += round(draw.expovariate(1 / (25 * MINUTE)))
        user, typical = draw.choice([("ann", HOUR / 2), ("bob", HOUR), ("eve", 3 * HOUR)])
        seconds = round(typical * draw.lognormvariate(0, 0.6))
        jobs.append(job(f"{user}-{index}", now, seconds, draw.choice([1, 4, 8, 8, 16]), user))
    return jobs
