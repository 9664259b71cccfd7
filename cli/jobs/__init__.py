"""Commands that run, show and steer jobs."""
