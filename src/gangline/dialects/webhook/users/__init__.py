"""The webhooks that know who asks: one says whose a job is, and one verifies what users write.

The API server picks the requests, by the conditions in `hooks`, so that controllers, trusted
submitters and other schedulers' workloads never wait for us. `stamping` and `verifying` answer
them. This package keeps nothing.
"""
