"""The engine's cycle: facts come in, and a pass turns them into decisions.

`facts.py` hands each fact to the store that keeps it, and decides nothing. That leaves the gangs
which the fact concerns stale. `run.py` is the pass: it has `refresh.py` bring those gangs up to
date and into line, and then gives one gang after another its turn. `faults.py` keeps an error in
any of these to its gang. Nothing is kept here.
"""
