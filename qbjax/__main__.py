"""`python -m qbjax`."""

from qbjax.cli import main

if __name__ == "__main__":
    main()
