"""Spine segmentation in MRI and CT, fast on a plain CPU.

Each public name is imported on first use, so `import spinezoo` takes no time and loads no Keras.
"""

import lazy_loader

# __init__.pyi lists the public names, for this line and for type checkers alike.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
