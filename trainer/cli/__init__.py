"""The `fieldtune` command."""
