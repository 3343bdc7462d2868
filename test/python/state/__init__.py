"""The state that a step reaches besides its arguments, and changes to it."""
