"""Acts on jobs: suspends and resumes them, evicts their pods, and runs Volcano's Jobs.

The dialects say which patch or step a job needs, and this package sends it. A stop that the API
server refuses goes back to the engine as `StopRefused`.

It keeps the version of each job that it last wrote over, so as not to write twice, and for each
Volcano Job the pods and events seen. Any change to a job or its pods makes those stale. The
scheduler then calls `review`, and the next step is worked out from the latest objects.
"""
