"""The image formats of an overlay, in a module that does not import Pillow."""

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".pdf")
