"""The projector: it owns the projections and answers queries."""
