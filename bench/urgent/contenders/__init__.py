"""Each module puts the workload in one scheduler's own API, and starts that scheduler.

It has `NAME`, `IS_SUPPLIED`, `install`, `create_group`, `pod_metadata` and `start`. No contender's
webhook or controllers run: objects are made as those would leave them.
"""
