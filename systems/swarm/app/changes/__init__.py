"""Whether a stored result still stands: the code, files and upstream results that made it."""
