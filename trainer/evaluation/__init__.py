"""Computes scores, intervals and thresholds from predictions tables.

It may import `data_prep` and the layers from `schema` to `data`, but never imports torch.
"""
