"""Volcano: its PodGroup, its Queue, and its Job with the controller's decisions.

Unless Volcano's own controller is alive, Gangline makes a Volcano Job's pods too.
`lifecycle.next_step` decides which pods to create and delete and what status to write, and the
caller carries that out.

This package keeps nothing. Each step is worked out afresh from the job, its pods and the caller's
`News`, and the `Reader` reads gangs and queues again when their objects change.
"""
