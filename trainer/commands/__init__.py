"""Holds one module for each command that is not a stage.

It may import `data_prep` and the layers from `schema` to `stages`.
"""
