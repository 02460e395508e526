"""`summary`: what each layer does to the size."""
