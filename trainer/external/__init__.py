"""Reads other models' answers, from a file or a vision-language model.

It may import `data_prep` and the layers from `config` to `training`, but never imports torch.
"""
