"""Where a case executes: always in another process than the judge."""
