"""Frozen networks from the hub."""
