"""What each layer does to a size."""
