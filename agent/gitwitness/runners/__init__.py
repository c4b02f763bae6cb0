"""What runs inside or beside the tests: the socket client, the pytest plugin and other adapters."""
