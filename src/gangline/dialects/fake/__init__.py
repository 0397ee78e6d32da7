"""How nodes and pods behave where nothing really runs: in the sandbox, and in simulations.

A fake node's labels say which GPUs it offers. A pod's annotations, or its commands, say how
long it runs, how hard it works and how it ends. `domains` has the objects that NVIDIA's driver
would make.

This package keeps nothing. A `FakeGpus` describes its node as it was given, so the caller makes a
new one when the node changes.
"""
