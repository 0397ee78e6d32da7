"""What a pod asks of GPUs beyond their number: part of a card, or certain models.

Gangline's annotations, and the keys of KAI, HAMi and Volcano, are read into a `Share` and a
`GpuChoice`. The device plugin hands out only whole cards, so a keeper pod takes each shared card,
and the webhook points the sharing containers at it. `clouds` has the models by the clouds' names.

This package keeps nothing: each function reads the pod that it is given.
"""
