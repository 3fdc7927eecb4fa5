"""Running a network over a whole volume."""
