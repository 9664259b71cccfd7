"""Archiving, pruning and forgetting. Each step is safe to repeat, so any can be cut short."""
