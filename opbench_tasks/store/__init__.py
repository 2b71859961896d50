"""The store, which keeps runs and their results in a local folder or under an S3 prefix."""
