"""What all work on a project shares: its opened parts, its clock, and retries."""
