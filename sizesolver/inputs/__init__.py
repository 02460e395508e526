"""Readers for what the user types: models, shapes and conditions."""
