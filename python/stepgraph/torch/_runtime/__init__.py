"""Runs a step on a GPU: eager calls, captures, replays, and the memory that they share."""
