"""Storage, queries and forwarding."""
