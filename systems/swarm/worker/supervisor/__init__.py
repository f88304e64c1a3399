"""The supervisor: the one process of a worker that claims, renews and finishes tasks."""
