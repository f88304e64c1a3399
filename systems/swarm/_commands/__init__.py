"""`swarm map`: a command run for each input, with the words of GNU parallel."""
