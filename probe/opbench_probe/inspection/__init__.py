"""What a case does besides taking time. None of it runs while the case is timed."""
