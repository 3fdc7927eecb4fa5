"""Teach ivd-mri a more generous outline. Directories or lists of files can replace the phantoms."""

from scipy import ndimage

import spinezoo

phantoms = [spinezoo.make_phantom(field_of_view=(16, 110, 80), seed=seed) for seed in range(3)]
scans = [phantom.scan for phantom in phantoms]
masks = [p.scan.with_voxels(ndimage.maximum_filter(p.labels, (1, 5, 5))) for p in phantoms]

report = spinezoo.finetune("ivd-mri", scans, masks, output="my-model", steps=10, progress=True)
print(f"Dice before {report.dice_before:.3f}, after {report.dice_after:.3f}")

spinezoo.segment_ivd(scans[0], weights="my-model").save("discs.nii.gz")
