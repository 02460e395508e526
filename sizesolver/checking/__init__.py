"""Does one size work? If not: where, why, and what to do."""
