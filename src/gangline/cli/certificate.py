"""`gangline certificate`, which the chart's pods run before `serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gangline.cli.options import Context, Kubeconfig
from gangline.errors import InputError


def certificate(
    folder: Annotated[Path, Argument(help="The folder to write the files to.", metavar="DIR")],
    host: Annotated[str, Option(help="The certificate's host name.", metavar="NAME")],
    secret: Annotated[
        str | None,
        Option(
            help="Read the certificate from this Secret, or store a new one there.", metavar="NAME"
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Write the TLS files for `serve --certificates`."""
    import asyncio

    from gangline.kube.certificates import new_secret
    from gangline.kube.client import Client
    from gangline.kube.credentials import Login
    from gangline.kube.kept_certificate import kept_certificate

    async def kept_in(name: str) -> dict[str, bytes]:
        login = Login(kubeconfig, context)
        async with Client(login.load) as client:
            return await kept_certificate(client, login.namespace, name, host)

    files = asyncio.run(kept_in(secret)) if secret else new_secret(host)
    try:
        for name, content in files.items():
            (folder / name).touch(mode=0o600)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there: {error.strerror}") from error
