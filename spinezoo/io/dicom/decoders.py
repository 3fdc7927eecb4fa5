"""A pydicom decoder plug-in for the JPEG family, based on imagecodecs.

The plug-in is added to private `Decoder` instances, so that the caller's pydicom is unchanged.
"""

from functools import cache

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

# pydicom 3.0 does not list the JPEG XL transfer syntaxes.
_JPEG_XL_SYNTAXES = [f"1.2.840.10008.1.2.4.{number}" for number in (110, 111, 112)]
_CODECS: dict[str, str] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k"),
    **dict.fromkeys(_JPEG_XL_SYNTAXES, "jpegxl"),
}

# Part of pydicom's plug-in interface, as is `is_available`.
DECODER_DEPENDENCIES = dict.fromkeys(_CODECS, ("imagecodecs",))


def is_available(transfer_syntax: str) -> bool:
    return transfer_syntax in _CODECS


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytearray:
    """Return the decoded frame in the pixel type of the dataset."""
    import imagecodecs

    pixels = getattr(imagecodecs, f"{_CODECS[runner.transfer_syntax]}_decode")(codestream)
    return bytearray(np.ascontiguousarray(pixels.astype(runner.pixel_dtype, copy=False)))


@cache
def get_pixel_decoder(transfer_syntax: uid.UID) -> Decoder:
    """Return the decoder of `transfer_syntax`. Raises `NotImplementedError` if there is none."""
    if transfer_syntax not in _CODECS:
        return get_decoder(transfer_syntax)
    if not transfer_syntax.is_transfer_syntax:
        transfer_syntax = _JpegXlSyntax(transfer_syntax)
    decoder = Decoder(transfer_syntax)
    decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    return decoder


class _JpegXlSyntax(uid.UID):
    """pydicom takes any other transfer syntax as encapsulated explicit VR little endian."""

    @property
    def is_transfer_syntax(self) -> bool:
        return True
