"""Pure functions from the text of a plan to the common form, one module for each format."""
