"""Learning tables and structure from data."""
