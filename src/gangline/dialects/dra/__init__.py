"""Dynamic resource allocation: the API group resource.k8s.io.

ResourceSlices become a node's devices, and ResourceClaims become part of a pod's shape. The engine
matches the two, and `claims.allocation` spells out its choice for the claim's status.
`plain` lets the devices meet requests that come with no claim.

`DeviceBook` keeps which pods use each claim, and each node's devices. A change to a pod, claim,
template, class or slice makes part of that stale. The `Reader` reports each change to the book, and
in `take` reads the affected pods and nodes again.
"""
