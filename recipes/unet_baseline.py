"""The 2D U-Net that the patch CNN paper compares itself with."""

import keras
import numpy as np
from keras import layers

from spinezoo.imaging.preprocessing import Preprocessing
from spinezoo.imaging.resampling import compute_model_grid, resample_volume
from spinezoo.imaging.volume import Array, Volume
from spinezoo.inference.sliding_window import Tiling, predict_in_tiles
from spinezoo.models.base import ZooModel
from spinezoo.models.losses import SegmentationLoss

WIDTHS = (16, 32, 64, 128)


def build_unet() -> ZooModel:
    """Return a model of axial slices (batch, left-right, 1, front-back, 1), whose sides divide by 8."""

    def apply_convolutions(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu", kernel_initializer="he_normal")(x)
        return x

    image = keras.Input((None, 1, None, 1))
    x, skips = image[:, :, 0], []
    for width in WIDTHS[:-1]:
        skips.append(apply_convolutions(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = apply_convolutions(x, WIDTHS[-1])
    for width in reversed(WIDTHS[:-1]):
        x = apply_convolutions(
            layers.concatenate([skips.pop(), layers.Conv2DTranspose(width, 2, 2)(x)]), width
        )
    model = ZooModel(image, keras.ops.expand_dims(layers.Conv2D(2, 1, activation="softmax")(x), 2))
    model.compile(keras.optimizers.Adam(global_clipnorm=3.0), SegmentationLoss(2), jit_compile=False)
    return model


def predict_unet_mask(model: ZooModel, scan: Volume, preprocessing: Preprocessing) -> Array:
    content, window = preprocessing.prepare_scan(scan)
    image = resample_volume(content, compute_model_grid(content, preprocessing.spacing_mm), convert=window)
    x, _, y = (int(np.ceil(size / 8) * 8) for size in image.shape)
    tiling = Tiling.from_shape((x, 1, y), 0)
    outputs = predict_in_tiles(lambda batch: {"full": model.predict_on_batch(batch)}, image.voxels, tiling, 8)
    spine = outputs["full"][..., 1]
    return resample_volume(image.with_voxels(spine), scan).voxels > 0.5
