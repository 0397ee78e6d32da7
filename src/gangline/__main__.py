"""`python -m gangline` runs the `gangline` command."""

from gangline.cli.main import main

main()
