"""Answers to questions about the engine: why a gang waits, when it will start, what is in use.

Nothing is kept here, and nothing is changed. Each answer is worked out from the stores as the last
pass left them, so it is stale once the next fact comes. An answer that needs a "what if" uses a
trial, which is undone, or a copy of the engine.
"""
