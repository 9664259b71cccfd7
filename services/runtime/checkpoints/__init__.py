"""State checkpoints: what a service has folded from the log, in a form that every later release reads."""
