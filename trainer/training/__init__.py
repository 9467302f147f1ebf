"""Holds the Lightning module, its loop, its callback and its checkpoints.

It may import `data_prep` and the layers from `schema` to `evaluation`.
"""
