"""What Gangline writes on objects to say how a gang is doing.

These functions build pod conditions, events and the `why` annotations, and read back what an object
shows already. A group's or a queue's own status is built by its dialect.

This package keeps nothing. `live` decides when a write is due, and sends it.
"""
