"""What hosts a service: following the log, deciding, answering, leases, snapshots and transfers."""
