"""Presets: how to run each coding agent, and how to read what it prints. Each is a TOML file."""
