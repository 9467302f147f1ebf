"""Other models' answers on a run's test set, as predictions tables: from a file, a VLM or a zero-shot backbone."""
