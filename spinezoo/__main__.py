"""`python -m spinezoo` is the `spinezoo` command."""

from spinezoo.cli.app import main

if __name__ == "__main__":
    main(prog_name="spinezoo")
