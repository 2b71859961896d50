"""Records the operator calls of a real training or inference step, and replays them."""
