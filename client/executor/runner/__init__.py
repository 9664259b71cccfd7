"""What an executor's worker runs. It travels with the job, so it imports only itself, cloudpickle and the
standard library, and must not name Roost's own modules."""
