"""How values cross the board: each arrives equal and of the same type, or is refused by name."""
