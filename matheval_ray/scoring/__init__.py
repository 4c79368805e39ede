"""Stored samples in, verdicts and scores out."""
