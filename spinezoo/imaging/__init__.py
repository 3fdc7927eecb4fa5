"""The volume type, resampling, preprocessing and connected components."""
