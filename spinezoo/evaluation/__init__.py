"""Metrics of a predicted mask against the ground truth."""
