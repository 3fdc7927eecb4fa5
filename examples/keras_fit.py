"""Train with plain Keras, with callbacks and validation data."""

import keras

import spinezoo


def patches(seed, model):
    phantom = spinezoo.make_phantom(field_of_view=(16, 110, 80), seed=seed)
    mask = phantom.scan.with_voxels(phantom.labels)
    return spinezoo.patch_dataset([phantom.scan], [mask], like=model, batch_size=1, steps=3)


model = spinezoo.dsms_fcn(weights="ivd-mri")
model.fit(
    patches(0, model),
    validation_data=patches(1, model),
    epochs=2,
    callbacks=[
        keras.callbacks.TerminateOnNaN(),
        keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        keras.callbacks.CSVLogger("history.csv"),
    ],
)
spinezoo.save_model(model, "my-model")
