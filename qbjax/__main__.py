"""The entry point of `python -m qbjax`, which runs the command line."""

from qbjax.cli import main

if __name__ == "__main__":
    main()
