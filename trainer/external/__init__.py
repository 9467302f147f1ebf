"""Reads other models' answers, from a file or a vision-language model.

It may import `data_prep` and the layers from `schema` to `training`, but never imports torch.
"""
