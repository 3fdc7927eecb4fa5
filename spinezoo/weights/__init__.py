"""Stored models: metadata, the manifest, model directories and the hub. It does not import Keras."""
