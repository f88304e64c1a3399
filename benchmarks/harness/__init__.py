"""What the measurements share, and what runs them and writes the report."""
