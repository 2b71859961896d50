"""The one check of outputs: a variant against its reference, or a build against its baseline."""
