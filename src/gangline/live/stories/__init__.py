"""Keeps what pods take with them: each job's story, and the last lines of each rank.

`narrator` turns records and stops into stories, and `deletions` finds the pods that others delete.
`log_keeper` reads the logs of pods that are about to go, and `notifier` posts starts, evictions and
ends. `chronicle` connects them to the scheduler.

Unlike the rest of `live`, this cannot be rebuilt from jobs and pods. So it is saved through
`persist`, and a new leader compares the saved stories with the cluster to learn what it missed.
"""
