"""What runs inside a target. It needs only torch (1.10 upward) and Python (3.9 upward)."""
