"""The basics that every other package uses: cases, verdicts, errors, deadlines and wording."""
