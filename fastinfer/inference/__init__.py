"""Methods that take a model and return a result."""
