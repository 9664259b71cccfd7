"""Checkpoints of jobs that know nothing of them. `platform/criu` has what is Linux's and CRIU's."""
