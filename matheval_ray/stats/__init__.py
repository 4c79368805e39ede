"""Counts in, estimates out."""
