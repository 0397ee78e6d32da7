"""Stands in for Volcano's controllers of CronJob, JobFlow and JobTemplate.

`controller` knows which jobs each object has, and when to look at it. `steps` reads the object
afresh, and carries out the step that the dialect gives. Nothing here is needed after a restart.
"""
