"""The one-pass repair, what it leaves in place of a culprit, and the tools that repair a class for good."""
