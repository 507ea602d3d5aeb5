"""Approximate inference, with a measure of its error."""
