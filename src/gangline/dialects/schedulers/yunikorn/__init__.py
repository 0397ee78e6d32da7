"""YuniKorn: task groups, queues.yaml and its placement rules."""
