"""Private, but for what `gangline` exports. What people do to a cluster, and ask of it."""
