"""The settings. Flags override environment variables, which override the TOML file."""
