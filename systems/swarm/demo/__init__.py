"""`python -m swarm.demo [FOLDER]`: a real job on real workers, with two accidents on the way."""
