"""What a probe is asked and what it replies, by job. No torch is imported here."""
