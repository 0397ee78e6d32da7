"""The commands' side of a cluster. Private, but for what `gangline` exports."""
