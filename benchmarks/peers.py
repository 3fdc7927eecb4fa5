"""The networks of two other spine tools, with random weights: only their speed matters here.

Running this file prints their parameter counts. It needs:

    pip install torch
    pip install --no-deps dynamic-network-architectures

`--no-deps` leaves out timm and torchvision, which these two networks do not use and which can
replace the installed torch.
"""

from collections.abc import Callable

import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from torch import nn

COMMON_OPTIONS = {
    "input_channels": 1,
    "conv_op": nn.Conv3d,
    "kernel_sizes": 3,
    "conv_bias": True,
    "norm_op": nn.InstanceNorm3d,
    "norm_op_kwargs": {"affine": True},
    "nonlin": nn.LeakyReLU,
    "nonlin_kwargs": {"inplace": True},
}


def build_totalspineseg() -> nn.Module:
    """A reconstruction of TotalSpineSeg's first stage."""
    return ResidualEncoderUNet(
        n_stages=7,
        features_per_stage=(32, 64, 128, 256, 320, 320, 320),
        strides=(1, 2, 2, 2, 2, (2, 2, 1), (2, 2, 1)),
        n_blocks_per_stage=(1, 3, 4, 6, 6, 6, 6),
        n_conv_per_stage_decoder=1,
        num_classes=9,
        **COMMON_OPTIONS,
    )


def build_nnunet() -> nn.Module:
    """A plain nnU-Net of TotalSegmentator's kind."""
    return PlainConvUNet(
        n_stages=6,
        features_per_stage=(32, 64, 128, 256, 320, 320),
        strides=(1, 2, 2, 2, 2, 2),
        n_conv_per_stage=2,
        n_conv_per_stage_decoder=2,
        num_classes=27,
        **COMMON_OPTIONS,
    )


def prepare_tile_call(network: nn.Module, shape: tuple[int, int, int]) -> Callable[[], object]:
    """Return a call that runs one tile on the CPU."""
    tile = torch.randn(1, 1, *shape)
    network.eval()
    return torch.inference_mode()(lambda: network(tile))


if __name__ == "__main__":
    for build in (build_totalspineseg, build_nnunet):
        with torch.device("meta"):
            parameter_count = sum(parameter.numel() for parameter in build().parameters())
        print(f"{build.__name__.removeprefix('build_')}: {parameter_count:,} parameters")
