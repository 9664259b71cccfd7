"""The workflow service: it decides every step of every live workflow."""
