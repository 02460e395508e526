"""Results as pictures, as notebook cells and as coloured terminal text."""
