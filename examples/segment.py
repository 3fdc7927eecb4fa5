"""Segment a scan and print a row for each disc: python segment.py [SCAN]"""

import sys

import spinezoo

scan = sys.argv[1] if len(sys.argv) > 1 else spinezoo.make_phantom().scan
discs = spinezoo.segment_ivd(scan)

for disc in discs.measurements():
    print(disc.label, disc.level, disc.height_mm, disc.volume_mm3)
for flag in discs.flags:
    print(f"Check: {flag.message}")
discs.save("discs.nii.gz")
discs.plot("discs.png")
