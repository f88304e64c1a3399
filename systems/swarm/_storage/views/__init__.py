"""The board at one moment: a snapshot for readers, and a transaction for the writer."""
