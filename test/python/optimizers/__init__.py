"""Optimizers, their settings and their wrappers."""
