"""What decides which graph a call gets: its arguments, and the state that the step uses."""
