"""`gangline doctor`."""

from typer import Exit

from gangline.cli.options import Connection, Format, Output


def doctor(output: Output = Format.TEXT, connection: Connection = Connection()) -> None:
    """Check the cluster for problems, changing nothing. Exits 1 if it finds one."""
    from gangline.cli import printing
    from gangline.client.doctor.examine import examine
    from gangline.client.doctor.findings import Level

    findings = connection.run(examine)
    if output is Format.JSON:
        printing.print_json({"findings": findings})
    else:
        rows = ((each.level, each.topic, each.message) for each in findings)
        printing.print_table(("LEVEL", "TOPIC", "FINDING"), rows, words=3, apart=False)
    raise Exit(any(each.level is Level.PROBLEM for each in findings))
