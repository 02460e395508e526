"""A rule that crashes fails the test in which it does."""

from oracle import fallbacks  # noqa: F401
