"""Train a new head on the frozen features of ivd-mri, save the model and load it again."""

import keras
import numpy as np

import spinezoo

backbone = spinezoo.dsms_fcn(weights="ivd-mri")
backbone.trainable = False
pooled = keras.layers.GlobalAveragePooling3D(data_format="channels_last")(backbone.get_features("bottleneck"))
model = keras.Model(backbone.input, keras.layers.Dense(1, activation="sigmoid")(pooled))

# The task: is the scan centred on the lowest disc?
centres = ["L5-S1", "L2-L3"]
scans = [spinezoo.make_phantom(field_of_view=(16, 60, 60), centre=centre).scan for centre in centres]
images = np.stack([spinezoo.preprocess_scan(scan, like=backbone).voxels for scan in scans])[..., None]

model.compile("adam", "binary_crossentropy")
model.fit(images, np.array([1, 0]), epochs=20, verbose=0)
model.save("custom-head.keras")

probabilities = spinezoo.load_model("custom-head.keras").predict(images, verbose=0)
for centre, (probability,) in zip(centres, probabilities, strict=True):
    print(f"{centre}: probability {probability:.2f}")
