"""Measurements of vertebrae, discs and spinal alignment."""
