"""What stands in an event's `by` where no user asked for it."""

BY_POOL = "pool"
BY_POLICY = "policy"
