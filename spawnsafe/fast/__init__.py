"""Fast mode: payloads that wait in shared files, and workers that are forked from a warm template."""
