"""The `spinezoo` command."""
