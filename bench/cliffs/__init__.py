"""Work whose cost could outgrow its size, or hold up other people's pods.

`cases` describes the work as data. `in_process` plays it on the engine and `live` on a real `serve`,
and `rows` judges the figures.
"""

from bench.cliffs.rows import run

__all__ = ["run"]
