"""One package for each verb."""
