"""Where runs and results are kept: a local folder or an S3 prefix."""
