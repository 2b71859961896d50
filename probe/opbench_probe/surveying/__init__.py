"""Finds all the code that a suite runs, and knows it by its content. No torch is imported here."""
