"""Turns shards into a model, its scores and its report. The public API is the `fieldtune` module.

Its folders are layers, from `schema` to `cli`. CONTRIBUTING.md gives their order, and pyproject.toml enforces it.
"""

import os

# These libraries call home unless told otherwise before they are imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_UPDATE_CHECK", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
# Apple's GPU lacks a few operations.
os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
