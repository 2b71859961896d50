"""What every other floor uses: cases, verdicts, errors, deadlines and wording."""
