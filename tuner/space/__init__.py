"""Search spaces that users write in YAML."""
