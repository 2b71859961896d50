"""Records the operator calls of a real step, and makes inputs on which to replay them."""
