"""The camera model as albumentations transforms, for any pipeline. See docs/camera.md."""

from trainer.augment.camera import Shot, TrapCamera, TrapFraming

__all__ = ["Shot", "TrapCamera", "TrapFraming"]
