"""Training: what is learned from, in which order, and which candidate ships."""
