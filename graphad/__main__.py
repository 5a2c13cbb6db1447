"""`python -m graphad`."""

from graphad.cli import main

if __name__ == "__main__":
    main(prog_name="graphad")
