"""Dynamic resource allocation: the group resource.k8s.io."""
