"""Reads a pod into a `Pod` fact, and builds the requests that bind and evict one.

This code runs for every pod event, so it must stay fast. It sees the pod alone: the `Reader` adds
the gang, and what the pod's claims ask.

`Shapes` keeps the last shape that it read, and reads afresh when the next pod differs. Equal
tenures are cached by their inputs. Neither can go stale.
"""
