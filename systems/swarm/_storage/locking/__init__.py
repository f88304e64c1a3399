"""The write lock, and what is owed to the claims that a long wait for it held up."""
