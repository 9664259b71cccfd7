"""A run's processes: the keeper, containers, hooks, samples and health checks."""
