"""Train and save a custom-head and a two-channel model, or reload them: reload_models.py train|reload DIR"""

import sys
from pathlib import Path

import numpy as np

import spinezoo

IMAGES = np.random.default_rng(0).normal(size=(2, 4, 8, 6, 2)).astype("float32")


def predict_outputs(custom_head, two_channel):
    from keras import ops

    outputs = custom_head(IMAGES[..., :1]), two_channel(IMAGES)["full"]
    return np.concatenate([ops.convert_to_numpy(output).ravel() for output in outputs])


def train_models(directory):
    import keras

    keras.config.set_image_data_format("channels_first")
    backbone = spinezoo.dsms_fcn(widths=(2, 2), deep_supervision=False, seed=0)
    backbone.fix_statistics()
    pooled = keras.layers.GlobalAveragePooling3D("channels_last")(backbone.get_features("full"))
    custom_head = keras.Model(backbone.input, keras.layers.Dense(1)(pooled))
    custom_head.compile("adam", "mse")
    two_channel = spinezoo.dsms_fcn(transfer_from=backbone, in_channels=2, class_names=["a", "b"], seed=0)

    batches = (IMAGES[..., :1], np.ones((2, 1))), (IMAGES, {"full": (IMAGES > 0).sum(-1)})
    for model, batch in zip((custom_head, two_channel), batches, strict=True):
        kernel = model.get_weights()[0]
        model.train_on_batch(*batch)
        assert not np.array_equal(model.get_weights()[0][..., -1, :], kernel[..., -1, :])
    custom_head.save(directory / "custom_head.keras")
    spinezoo.save_model(two_channel, directory / "two_channel")
    np.save(directory / "expected.npy", predict_outputs(custom_head, two_channel))


def reload_models(directory):
    custom_head, two_channel = (
        spinezoo.load_model(directory / n) for n in ("custom_head.keras", "two_channel")
    )
    np.testing.assert_allclose(
        predict_outputs(custom_head, two_channel), np.load(directory / "expected.npy"), rtol=1e-4, atol=1e-5
    )
    assert custom_head.get_layer("encoder0_0_norm").fixed_statistics


if __name__ == "__main__":
    {"train": train_models, "reload": reload_models}[sys.argv[1]](Path(sys.argv[2]))
