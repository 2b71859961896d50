"""Small parts that both a probe and its parent process use. No torch is imported here."""
