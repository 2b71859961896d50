"""What `opbench explain` finds out inside a target."""
