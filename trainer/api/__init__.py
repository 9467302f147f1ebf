"""The public functions. The command line is made from their signatures and docstrings, and calls nothing else.

Heavy imports wait until a function is called, so that `--help` is quick.
"""
