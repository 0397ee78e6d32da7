"""Private. Drives the engine from a virtual clock, with manifests, a trace or a recording.

`simulation` plays the cluster's part: it takes facts from sources, carries out the engine's
decisions, and jumps to the next event. No scheduling rule is here. All state belongs to one run,
which uses up its sources, so each run builds a new scenario.

Imports run one way. `check`, `compare` and `run` serve the commands, and may use `scenario`, which
puts jobs and a cluster together. Below that are `report` and the three kinds of source:
`manifests`, `recordings` and `traces`. These four do not import each other. At the bottom is
`simulation`, with the `autoscaler` that adds and removes its nodes, and `restarts`, which says
what a stop costs a job.
"""
