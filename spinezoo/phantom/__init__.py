"""A synthetic lumbar spine with known geometry."""
