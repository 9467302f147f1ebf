"""Models a trap camera, so that training images can be made to look like its frames.

It may import `data_prep` and the layers from `schema` to `models`, but never imports torch.
"""
