"""Volcano: its PodGroup, its Queue, and its Job with the controller's decisions."""
