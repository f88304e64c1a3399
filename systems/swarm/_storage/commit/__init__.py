"""Committing a transaction, and finishing one that a dead writer left."""
