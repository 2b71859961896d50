"""Reads the history of a store, for analysts."""
