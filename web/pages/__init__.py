"""Each page asks the pool for what its template shows."""
