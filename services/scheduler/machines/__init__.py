"""Keeping in touch with machines and VMs."""
