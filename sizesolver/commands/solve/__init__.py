"""`solve`: which sizes work, and the ways to use that answer."""
