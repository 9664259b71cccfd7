"""Reading inputs and landing outputs, as their owner."""
