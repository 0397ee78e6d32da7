"""YuniKorn: task groups, queues.yaml and its placement rules.

Task groups become a gang's late roles, so holds do the work of YuniKorn's placeholder pods.
queues.yaml becomes a tree of queues, and its placement rules choose or make each job's queue,
among those whose ACLs let the job's user in. Its `limits` become the queues' limits for users.

The parsed queues.yaml is cached by its text, so it cannot go stale. The `Reader` reads all queues
and gangs again when either of YuniKorn's ConfigMaps changes.
"""
