"""The first stage: which cases a run has, and which shard takes each."""
