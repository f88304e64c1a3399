"""Tasks that a program does: its input, running it, and what its exit means."""
