"""What turns a model into traces and real runs."""
