"""The stages of a run. `stages.py` has their order, which every scheduler follows."""
