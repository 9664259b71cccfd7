"""A run's processes: the keeper, hooks, samples and health checks."""
