"""Each module here has a `SUITE`, which `--suites` selects by the module's name."""
