"""One structure for all results, and its renderers."""
