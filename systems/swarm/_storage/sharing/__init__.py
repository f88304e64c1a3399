"""What a board needs on a file system that hosts share."""
