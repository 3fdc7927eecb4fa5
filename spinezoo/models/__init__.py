"""The two networks, their losses and the record that describes a model."""
