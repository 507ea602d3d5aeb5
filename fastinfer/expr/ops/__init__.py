"""The primitive operations. Everything else that an expression can do is built from them."""
