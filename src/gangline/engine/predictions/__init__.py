"""What the cluster's own past says of how long jobs run.

`RunTimes` is the predictor. `Expectations` has the few numbers that waiting gangs are scheduled by,
which change seldom. `Calibration` turns forecasts into ranges, and learns from their misses. All
three are fed by `gangs/runs.py`, and are saved in the engine's memory.

A prediction orders the line, lets jobs backfill and gives estimates. It never stops a job.
"""
