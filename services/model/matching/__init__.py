"""Which job may start where. The scheduler decides by it, and the cloud service plans by it."""
