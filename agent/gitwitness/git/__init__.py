"""What git keeps on disk and what its command line means, read without running git."""
