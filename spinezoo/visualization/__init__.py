"""Overlays of labels on a scan."""
