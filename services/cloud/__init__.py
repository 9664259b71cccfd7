"""The cloud service: it starts VMs for waiting jobs, and destroys them when they are idle."""
