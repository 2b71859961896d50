"""The pipeline's settings: a TOML file, then the environment, then flags."""
