"""What a step takes and returns."""
