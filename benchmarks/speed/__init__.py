"""Each kind of work against its peer, in one run. See __main__.py."""
