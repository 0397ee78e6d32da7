"""Volcano's kinds that make Jobs: CronJob, and JobFlow with its JobTemplates.

This package keeps nothing. Each step is worked out afresh from the object, its jobs and the time,
and `live/flows` carries it out. A job's name follows from its owner, so none can be made twice.
"""
