"""Joins the kernel's sources, git's readers, the judge and the journal."""
