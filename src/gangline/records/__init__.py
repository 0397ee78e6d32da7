"""Private. A cluster's facts in files: snapshots, and history. Both formats are public."""
