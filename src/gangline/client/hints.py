"""Commands for a person to copy. Each reaches the cluster and namespace that they gave."""

import os
import shlex

from gangline.client.session import Access


def gangline(access: Access, *words: str) -> str:
    # The variable is still set when the hint is run.
    server = None if access.server == os.environ.get("GANGLINE_SERVER") else access.server
    own = {"--server": server, "--state-namespace": access.state_namespace}
    return _command("gangline", *words, flags=_shared(access) | own)


def kubectl(access: Access, *words: str) -> str:
    return _command("kubectl", *words, flags=_shared(access))


def _shared(access: Access) -> dict[str, object]:
    return {"-n": access.namespace, "--context": access.context, "--kubeconfig": access.kubeconfig}


def _command(*words: str, flags: dict[str, object]) -> str:
    given = (str(word) for flag, value in flags.items() if value for word in (flag, value))
    return shlex.join([*words, *given])
