"""Identities through time."""
