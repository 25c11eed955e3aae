"""`python -m gridbatch`."""

from gridbatch.cli.main import main

main()
