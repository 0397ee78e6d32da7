"""YuniKorn: task groups, queues.yaml and its placement rules.

Task groups become a gang's late roles, so holds do the work of YuniKorn's placeholder pods.
queues.yaml becomes a tree of queues, and its placement rules choose or make each job's queue.

The parsed queues.yaml is cached by its text, so it cannot go stale. The `Reader` reads all queues
and gangs again when either of YuniKorn's ConfigMaps changes.
"""
