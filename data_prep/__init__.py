"""Turns labels and images into WebDataset shards.

Its folders are layers: common, schema, io, imaging, detection, sources, corpus and shards. Each imports only those
before it. None imports torch or `trainer`.
"""
