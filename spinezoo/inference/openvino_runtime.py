"""OpenVINO's runtime, imported without its telemetry. Import it from here.

`import openvino` also imports the model converter `openvino.tools.ovc`, which sends usage events
and writes a client identifier to the home directory. The runtime does neither. The converter is
therefore left out, and is imported only if other code in the process asks for it.
"""

import sys
from importlib import import_module
from typing import Any

_CONVERTER_MODULE = "openvino.tools.ovc"


def _get_converter_attribute(name: str) -> Any:
    """The module-level `__getattr__` of `openvino`: supplies what the converter's import would add."""
    if name == "convert_model":
        return import_module(_CONVERTER_MODULE).convert_model
    if name == "tools":
        import_module(_CONVERTER_MODULE)
        return sys.modules["openvino.tools"]
    raise AttributeError(f"module 'openvino' has no attribute {name!r}")


if "openvino" not in sys.modules:
    # A None entry makes the import raise ImportError, which `openvino/__init__.py` ignores.
    sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]
    try:
        vars(import_module("openvino"))["__getattr__"] = _get_converter_attribute
    finally:
        del sys.modules[_CONVERTER_MODULE]

import openvino  # noqa: E402
from openvino import opset13 as opset  # noqa: E402

__all__ = ["openvino", "opset"]
