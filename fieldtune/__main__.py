"""Runs the command line for `python -m fieldtune`."""

from trainer.cli.main import entry

if __name__ == "__main__":
    entry()
