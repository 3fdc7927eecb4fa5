"""Classical segmentation methods, which need no training."""
