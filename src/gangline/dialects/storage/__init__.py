"""PersistentVolumeClaims and their volumes, as constraints on where a pod may run.

A volume's place becomes a node selector, ReadWriteOncePod becomes anti-affinity, and a CSI driver's
attach limit becomes a resource. So the engine needs no rule of its own for storage.

`Volumes` keeps which pods use each claim, and `AttachLimits` which drivers have a limit. A change
to a claim, volume, StorageClass or CSINode makes the pods that depend on it stale. The `Reader`
asks which those are, and reads them again in `take`.
"""
