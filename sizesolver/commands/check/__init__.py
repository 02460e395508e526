"""`check`: whether one size works; if not, why, and what does."""
