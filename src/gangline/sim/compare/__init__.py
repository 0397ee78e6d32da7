"""Answers "what if": plays one scenario as it is and with changes, and reports the difference.

`compare_moment` looks only at the instant of a snapshot, and `compare_period` at a whole run.

The package keeps nothing between calls. `Changes.apply` edits a scenario in place and playing uses
it up, so callers pass a function that builds a fresh one for each side.
"""
