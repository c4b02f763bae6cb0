"""The socket server, checkout discovery and metrics."""
