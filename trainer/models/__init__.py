"""Holds the backbones, heads, LoRA, detectors and the saved model.

It may import `data_prep` and the layers from `schema` to `inference`.
"""
