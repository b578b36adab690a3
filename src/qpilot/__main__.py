"""`python -m qpilot` is the `qpilot` command."""

from qpilot._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
