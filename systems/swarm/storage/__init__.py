"""The storage engine. docs/architecture.md shows how its parts fit; none of it is public."""
