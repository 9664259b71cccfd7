"""The supervisor: it starts the broker and the services, and restarts any that die."""
