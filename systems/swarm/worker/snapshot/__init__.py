"""What fresh runners take over from the program that starts a worker."""
