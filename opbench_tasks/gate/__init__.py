"""Implements `opbench compare`: gives every case an outcome, and verifies which code it ran."""
