"""Gangline, a GPU batch scheduler for Kubernetes.

The names in `__all__` here and in `gangline.workers` are the whole public Python interface.
Every other module is private, and may change in any release.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
