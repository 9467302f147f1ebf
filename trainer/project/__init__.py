"""A run over its life: what it remembers for `predict`, and the tables and folders that are views of its catalogue."""
