"""Private. What commands and the dashboard show, worked out alike from a cluster or a file."""
