"""Private. Drives the engine from a virtual clock, with manifests or a trace."""
