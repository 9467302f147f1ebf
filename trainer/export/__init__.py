"""Writes a model as ONNX, as an offline bundle and for AddaxAI.

It may import `data_prep` and the layers from `schema` to `reporting`.
"""
