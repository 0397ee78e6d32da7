"""Acts on jobs: suspends and resumes them, and evicts their pods.

The dialects say which patch or step a job needs, and this package sends it. A stop that the API
server refuses goes back to the engine as `StopRefused`.

It keeps the version of each job that it last wrote over, so as not to write twice. When a job or
its pods change, the scheduler calls `review`, and the next step is worked out from the latest
objects.
"""
