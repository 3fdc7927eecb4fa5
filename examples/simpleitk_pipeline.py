"""Use spinezoo as one step among SimpleITK filters: python simpleitk_pipeline.py [CT]"""

import sys

import SimpleITK as sitk

import spinezoo

if len(sys.argv) > 1:
    ct = sitk.ReadImage(sys.argv[1])
else:
    phantom = spinezoo.make_phantom("CT", field_of_view=(100, 120, 140)).scan
    ct = sitk.GetImageFromArray(phantom.reoriented("SPL").voxels)
    ct.SetSpacing(phantom.reoriented("LPS").spacing.tolist())

vertebrae = spinezoo.segment_spine(ct).to_sitk()

statistics = sitk.LabelIntensityStatisticsImageFilter()
statistics.Execute(vertebrae, ct)
for label in statistics.GetLabels():
    print(f"Vertebra {label}: {statistics.GetMean(label):.0f} HU")
sitk.WriteImage(sitk.Mask(ct, vertebrae > 0, outsideValue=-1000), "spine-only.mha")
