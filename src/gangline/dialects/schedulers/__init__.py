"""Other schedulers' APIs, so that manifests written for them run on Gangline unedited.

Each member maps one project's pod groups, queues and labels onto gangs and queues, and builds the
status that the project's own tools expect. A field that is only approximated gets a `Notice`. A
hard constraint that cannot be honoured keeps the job waiting.

The members do not import each other: what two of them need belongs in `framework`. They keep
nothing that can go stale, and the `Reader` calls them again when their objects change.
"""
