"""The LightningModule and the LightningDataModule, for a Trainer of your own. See docs/guides/your-own-training.md."""

from trainer.commands.own_trainer import FieldDataModule, FieldModule

__all__ = ["FieldDataModule", "FieldModule"]
