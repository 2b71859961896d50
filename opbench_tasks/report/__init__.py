"""The last stage: judges a run against earlier ones and sums it up."""
