"""Private. Kubernetes objects in, facts out, and status back. Nothing here does I/O."""
