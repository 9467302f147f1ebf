"""Presents results in the terminal, as HTML, in a model card and in W&B.

It may import `data_prep` and the layers from `schema` to `external`, but never imports torch.
"""
