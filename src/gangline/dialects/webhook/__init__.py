"""The admission webhook's logic: which new objects it sees, and how it changes them.

It suspends queued jobs, sets `schedulerName`, prepares pods that share a GPU, and copies a
Deployment's scheduling labels to its pod template. `live` serves it, and `simulate` and `check`
apply the same changes to manifests. `users` has the webhooks that go by who sends a request.

This package keeps nothing. The configuration depends on the LocalQueues and on whether Kueue is
alive, so `live` computes it again when those change.
"""
