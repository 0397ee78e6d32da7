"""The nodes, and the room that is booked on them.

Each `NodeState` is the truth about one node, and `Cluster` changes them behind an undo log, so that
a trial can be taken back. All else here is a cache of that truth:

- The `Table` has the nodes as arrays. A booking makes one row stale, and a column catches up when
  it is next read. A node that comes, goes or changes makes the cluster build a new table.
- `NodeFilters`, `Capacity` and `FragmentationScore` hold for one table, and are made anew with it.
- The `PodIndex` counts pods by selector, and the `ServiceIndex` by service. The cluster updates
  them with every booking.

Nothing here knows of queues or gangs' states. `Cluster.commit` writes what the log has changed to
the engine's record of changes.
"""
