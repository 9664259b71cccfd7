"""Slurm as a link's far end."""
