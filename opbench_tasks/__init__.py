"""All the work of the pipeline. Stages are plain functions that talk through the store."""
