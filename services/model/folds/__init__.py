"""What each event does to the live state. Loading a module here enters its events in `steps.APPLY`."""

from roost.services.model.folds import jobs, machines, managers, runs

__all__ = ["jobs", "machines", "managers", "runs"]
