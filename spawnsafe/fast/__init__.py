"""Fast mode: payloads that wait in shared files, and the choice of what a warm template imports."""
