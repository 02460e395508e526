"""Which positions of the input each position of a later tensor depends on."""
