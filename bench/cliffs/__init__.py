"""Work whose cost could outgrow its size, or hold up other people's pods.

`cases` has the work as data. `in_process` plays it on the engine, and `live` on a real `serve`.
`rows` judges the figures.
"""

from bench.cliffs.rows import run

__all__ = ["run"]
