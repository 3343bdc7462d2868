"""Watches eager calls of a step, to learn whether a graph may stand in for it."""
