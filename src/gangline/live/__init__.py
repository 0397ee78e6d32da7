"""Private. Drives the engine from a real API server, and carries out its decisions."""
