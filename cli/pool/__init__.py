"""Commands about the pool, its machines and its users."""
