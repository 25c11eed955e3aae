"""`python -m gridbatch`, and the entry point of the `gridbatch` command."""

import signal


def main() -> None:
    # While the commands load there is nothing to clean up, and Ctrl-C may simply kill.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from gridbatch.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
