"""The requests that a probe receives and its replies, grouped by job. No torch is imported here."""
