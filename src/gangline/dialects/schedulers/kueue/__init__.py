"""Kueue: its queues, and the labels that put a job in one."""
