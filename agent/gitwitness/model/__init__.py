"""Events, findings, policy and the socket protocol. Standard library only."""
