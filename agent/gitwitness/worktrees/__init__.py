"""Operations on worktrees. They run as the user, never in the daemon."""
