"""Labels, sampling, augmentation and the training loop."""
