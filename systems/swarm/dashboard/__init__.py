"""The live dashboard: one more reader of the board. `swarm dashboard` is its only public door."""
