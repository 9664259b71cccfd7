"""What becomes of runs: how they are placed early, preempted, judged and closed."""
