"""Holds the datasets, the sampler and the forward pass over shards.

It may import `data_prep` and the layers from `schema` to `augment`.
"""
