"""Facts about the user's program: whose code is whose, what it says, and what a re-import repeats."""
