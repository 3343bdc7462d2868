"""Graphing a part of a step: modules, islands and padding."""
