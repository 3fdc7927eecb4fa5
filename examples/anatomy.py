"""Segment and name every structure in a CT or a sagittal MRI: python anatomy.py [SCAN]"""

import sys

import spinezoo

scan = sys.argv[1] if len(sys.argv) > 1 else spinezoo.make_phantom().scan
spine = spinezoo.segment_anatomy(scan)

for value, name in spine.label_names.items():
    print(value, name, spine.get_mask(name).sum(), "voxels")
print("Lumbar lordosis (degrees):", spine.compute_alignment().lumbar_lordosis_degrees)
for flag in spine.flags:
    print(f"Check: {flag.message}")
spine.save("spine.nii.gz")
spine.plot("spine.png")
