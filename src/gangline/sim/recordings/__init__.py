"""Replays a snapshot or a history, so that the engine decides afresh when and where jobs run.

`take_apart` splits the records into gangs, with when each pod was made and how long it ran, and the
setting: nodes, queues and other schedulers' pods. The setting changes at its recorded times, while
a gang's later pods follow its simulated start, and a job that waited for another follows that one's
simulated end.

The recording is read once, so nothing goes stale. Each `RecordedJob` keeps which of its pods are
due, live and done, and the simulation's calls move them on.
"""
