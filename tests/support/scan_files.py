"""Builders of scan files that do not use spinezoo's own writers."""

import shutil

import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, encaps, uid

from spinezoo.imaging.volume import Volume

PATIENT_NAME, PATIENT_ID = "Quixote^Dulcinea", "MRN-40417"
LPS = np.diag([-1.0, -1, 1, 1])


def make_noise_volume(shape=(6, 8, 10), spacing=(4, 1.5, 1.25), seed=0):
    """Return random voxels, so that a comparison detects any flip or shift."""
    voxels = np.random.default_rng(seed).integers(0, 1000, shape).astype(np.int16)
    return Volume(voxels, nibabel.affines.from_matvec(np.diag(spacing) * 1.0, [-20, 30, 110]))


def assert_same_volume(volume, expected, mm=1e-3):
    """Assert equal values at equal positions in patient space."""
    volume = volume.reoriented(expected.orientation)
    np.testing.assert_array_equal(volume.voxels, expected.voxels)
    np.testing.assert_allclose(volume.affine, expected.affine, atol=mm)


def make_nifti_image(volume, image_class=nibabel.Nifti1Image, endianness="<"):
    header = image_class.header_class(endianness=endianness)
    return image_class(volume.voxels, volume.affine, header, dtype=volume.voxels.dtype)


def make_itk_image(volume):
    image = sitk.GetImageFromArray(volume.voxels.T)
    image.SetSpacing(volume.spacing.tolist())
    image.SetOrigin((LPS @ volume.affine)[:3, 3].tolist())
    image.SetDirection(((LPS @ volume.affine)[:3, :3] / volume.spacing).ravel().tolist())
    return image


def save_scan(scan, path):
    """Save a Volume or a nibabel image, in the format of the suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    written = path.with_name(path.name.lower())
    if ".nii" in written.name:
        (make_nifti_image(scan) if isinstance(scan, Volume) else scan).to_filename(written)
    else:
        sitk.WriteImage(make_itk_image(scan), str(written))
    return written.rename(path)


def save_nifti_header(path, **fields):
    """Save a NIfTI header without voxel data."""
    header = make_nifti_image(make_noise_volume()).header
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + bytes(4))
    return path


def make_slices(volume, modality="MR", number=1, **tags):
    """Return one dataset for each index of the last axis."""
    affine = LPS @ volume.affine
    common = {
        "SOPClassUID": uid.CTImageStorage if modality == "CT" else uid.MRImageStorage,
        "PatientName": PATIENT_NAME,
        "PatientID": PATIENT_ID,
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": f"1.2.3.{number}",
        "FrameOfReferenceUID": "1.2.4",
        "SeriesNumber": number,
        "Modality": modality,
        "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
        "ImageOrientationPatient": (affine[:3, :2] / volume.spacing[:2]).T.ravel().round(7).tolist(),
        "PixelSpacing": volume.spacing[1::-1].round(6).tolist(),
        "SliceThickness": round(volume.spacing[2], 6),
    }
    datasets = []
    for k in range(volume.shape[2]):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.update(common | {"SOPInstanceUID": uid.generate_uid(), "InstanceNumber": k + 1} | tags)
        dataset.ImagePositionPatient = (affine @ [0, 0, k, 1])[:3].round(5).tolist()
        dataset.set_pixel_data(volume.voxels[..., k].T.copy(), "MONOCHROME2", 16, generate_instance_uid=False)
        datasets.append(dataset)
    return datasets


def save_slices(datasets, directory, name="{:03}.dcm"):
    for index, dataset in enumerate(datasets):
        path = directory / name.format(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
    return directory


def rescale_slice(dataset, slope, intercept):
    """Store the same values under another slope and intercept."""
    dataset.PixelData = ((dataset.pixel_array - intercept) / slope).astype("<i2").tobytes()
    dataset.RescaleSlope, dataset.RescaleIntercept = slope, intercept
    return dataset


def compress_slice(dataset, directory, compressor="JPEG"):
    """Encode as lossless JPEG or JPEG 2000 with GDCM, independently of the decoder under test."""
    path = directory / ".encoded.dcm"
    sitk.WriteImage(sitk.GetImageFromArray(dataset.pixel_array), str(path), True, compressor=compressor)
    encoded = pydicom.dcmread(path)
    path.unlink()
    dataset.file_meta.TransferSyntaxUID = encoded.file_meta.TransferSyntaxUID
    dataset["PixelData"] = encoded["PixelData"]
    return dataset


def make_enhanced_file(datasets):
    """Return a list of one enhanced multi-frame dataset that holds `datasets`."""
    groups = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    }
    shared = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    }

    def move_to_groups(dataset, groups):
        item = Dataset()
        for sequence, keywords in groups.items():
            group = Dataset()
            group.update({key: dataset.pop(key).value for key in keywords if key in dataset})
            setattr(item, sequence, [group])
        return item

    multi_frame = datasets[0]
    multi_frame.SOPClassUID = uid.EnhancedMRImageStorage
    multi_frame.PerFrameFunctionalGroupsSequence = [move_to_groups(dataset, groups) for dataset in datasets]
    multi_frame.SharedFunctionalGroupsSequence = [move_to_groups(multi_frame, shared)]
    multi_frame.NumberOfFrames = len(datasets)
    if multi_frame.file_meta.TransferSyntaxUID.is_compressed:
        multi_frame.PixelData = encaps.encapsulate([encaps.get_frame(d.PixelData, 0) for d in datasets])
    else:
        multi_frame.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    return [multi_frame]


def zip_directory(directory):
    shutil.make_archive(directory, "zip", directory)
    return directory.with_name(f"{directory.name}.zip")


def make_mri_study(scan, **tags):
    """Return a lumbar MRI study whose sagittal T2, series 3, is `scan`."""
    other = scan.with_voxels(scan.voxels[:, ::-1].copy())
    localizer = other.cropped((slice(1), slice(None), slice(None)))
    return [
        *make_slices(
            localizer.reoriented("PIR"), number=1, SeriesDescription="localizer", EchoTime=90, **tags
        ),
        *make_slices(other.reoriented("PIR"), number=2, SeriesDescription="t1_tse_sag", EchoTime=10, **tags),
        *make_slices(scan.reoriented("PIR"), number=3, SeriesDescription="t2_tse_sag", EchoTime=100, **tags),
        *make_slices(other.reoriented("LPS"), number=4, SeriesDescription="t2_tse_tra", EchoTime=100, **tags)[
            :5
        ],
        *make_slices(other.reoriented("PIR"), number=5, SeriesDescription="t2_stir_sag", EchoTime=70, **tags),
    ]
