"""The live state of a pool, folded from its log. It reads no clock and does no I/O."""
