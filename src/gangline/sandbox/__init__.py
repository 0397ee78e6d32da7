"""Private. A real control plane on this machine, with fake GPU nodes."""
