"""Defragmentation: movable gangs go to other nodes, so that a blocked gang can start.

`planner.py` finds the gangs to move and their new places, and changes nothing; `actions/move.py`
carries a plan out. `retries.py` says when a blocked gang is worth another search, and rations the
searches. `transits.py` keeps the moves that are under way, from the stop until the new start.
"""
