"""The workers, what they do, and everything that decides their results."""
