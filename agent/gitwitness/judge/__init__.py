"""The process tree, scopes and verdicts. Pure: events go in and findings come out."""
