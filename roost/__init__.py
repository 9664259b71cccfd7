"""Roost: a high-throughput job system whose one truth is a log of events."""
