"""The commands beside the pipeline: checking a set-up, importing, and querying the history."""
