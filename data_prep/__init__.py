"""From labels and images to WebDataset shards. Never imports torch or `trainer`."""
