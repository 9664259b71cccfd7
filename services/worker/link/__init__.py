"""A link: a worker that runs no program itself, but has each one run by another pool or by Slurm.

Staging, checkpoints, outputs and reports are any worker's. What differs is the keeper. Here that is
`core.py`, which makes a *far job* of each start of a program, and follows it through one of two far ends.
"""
