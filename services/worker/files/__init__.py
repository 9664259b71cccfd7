"""A run's files: its scratch folder, inputs, checkpoints and outputs."""
