import numpy as np

from spinezoo.inference.patch_scan import extract_axial_patches, scan_patches


def test_patch_is_centred_on_pixel():
    image = np.random.default_rng(0).random((5, 2, 7))
    np.testing.assert_array_equal(extract_axial_patches(image)[..., 16, 16], image)


def test_strided_scan_matches_dense_scan():
    x, _, y = np.ogrid[:90, :2, :90]
    shape_mask = (np.hypot(x - 40, y - 30) < 15) | ((abs(x - 41) < 2) & (y > 30) & (y < 80))
    image = np.broadcast_to(shape_mask, (90, 2, 90)).astype(np.float32)
    counts = {}

    def scan_image(stride):
        def classify_patches(patches):
            counts[stride] = counts.get(stride, 0) + len(patches)
            return np.stack([1 - patches[:, 16, 16, 0], patches[:, 16, 16, 0]], -1)

        return scan_patches(classify_patches, image, (slice(None),) * 3, [1], stride)[..., 1] > 0.5

    np.testing.assert_array_equal(scan_image(1), image > 0)
    np.testing.assert_array_equal(scan_image(4), image > 0)
    assert counts[1] == image.size > 5 * counts[4]
