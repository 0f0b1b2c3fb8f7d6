"""Frozen BLIP-2."""
