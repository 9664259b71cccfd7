"""Writing HTCondor's user logs."""
