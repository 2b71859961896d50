"""The second stage: one worker times its part of a run and stores the rows."""
