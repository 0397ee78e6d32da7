"""Gangline, a GPU batch scheduler for Kubernetes.

The names in `__all__` are the whole public Python interface. Every module and package below this
one is private, and may change in any release.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
