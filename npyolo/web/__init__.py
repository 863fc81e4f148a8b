"""URLs: how they are shown, and reading from them. Only `client` imports requests."""
