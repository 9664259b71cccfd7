"""What a run does next, from its order to its scratch folder's deletion. `phases` has the moves."""
