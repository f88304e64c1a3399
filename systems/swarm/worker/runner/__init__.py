"""A runner: the process in which handlers are called. It can be killed at any moment."""
