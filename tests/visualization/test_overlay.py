from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageDraw

from spinezoo import InputError
from spinezoo.analysis.annotations import Annotation
from spinezoo.visualization.overlay import render_overlay, render_overlay_png
from stacked_spine import make_anatomy, make_segmentation, make_spine_labels, reorient_result

FIRST_COLOR, SECOND_COLOR, ANGLE_COLOR = (255, 176, 0), (86, 180, 233), (255, 90, 90)


@pytest.fixture(scope="module")
def anatomy():
    return make_anatomy()


@pytest.fixture
def drawn_texts(monkeypatch):
    texts, draw_text = [], ImageDraw.ImageDraw.text

    def record_text(self, position, text, *args, **kwargs):
        texts.append(text)
        draw_text(self, position, text, *args, **kwargs)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record_text)
    return texts


def split_views(overlay):
    return np.array_split(np.asarray(overlay), 2, 1)


def test_view_scale_and_direction():
    labels = np.zeros((25, 100, 50))
    labels[15:20, 60:90, 35:40] = 1  # 20 mm wide, 30 deep and 10 high; right, anterior and superior
    overlay = make_segmentation(labels, (4, 1, 2)).plot()
    pixels_per_mm = overlay.info["dpi"][0] / 25.4
    assert overlay.height == pytest.approx(100 * pixels_per_mm, abs=1)
    for view, start_mm, size_mm in zip(split_views(overlay), (10, 20), (30, 20), strict=True):
        outline = (view == FIRST_COLOR).all(2)
        rows, columns = np.flatnonzero(outline.sum(1) > 100), np.flatnonzero(outline.sum(0) > 40)
        assert rows[[0, -1]] / pixels_per_mm == pytest.approx([20, 30], abs=0.5)
        assert columns[[0, -1]] / pixels_per_mm == pytest.approx([start_mm, start_mm + size_mm], abs=0.5)


def test_views_follow_curved_spine():
    labels = np.zeros((90, 90, 80))
    labels[5:35, 5:35, 10:20], labels[55:85, 55:85, 60:70] = 1, 2
    for view in split_views(make_segmentation(labels, structure="disc").plot()):
        assert all((view == color).all(2).sum() > 500 for color in (FIRST_COLOR, SECOND_COLOR))


def test_fragment_is_not_on_centerline():
    labels = np.zeros((90, 90, 60))
    labels[30:60, 55:85, 10:30], labels[42:48, 10:16, 31:37] = 1, 2
    sagittal, coronal = split_views(make_segmentation(labels, structure="vertebra").plot())
    assert (sagittal == SECOND_COLOR).all(2).any()
    assert not (coronal == SECOND_COLOR).all(2).any()


@pytest.mark.parametrize("vertebrae", [(22, 23, 24), range(1, 25)])
def test_every_structure_is_outlined_and_named(vertebrae, drawn_texts):
    anatomy = make_anatomy(make_spine_labels(vertebrae, heights_mm=15, disc_mm=4.5))
    pixels = np.asarray(anatomy.plot())
    assert set(anatomy.label_names.values()) <= set(drawn_texts)
    assert all((pixels == color).all(2).sum() > 50 for color in {s.color for s in anatomy.segments})


def test_annotations_are_drawn_at_their_position(drawn_texts):
    labels = np.zeros((100, 100, 100))
    labels[40:60, 40:60, 40:60] = 1
    result = make_segmentation(labels)
    end_plates = (((70, 50, 79.5), (80, 50, 79.5)), ((70, 50, 19.5), (80, 50, 19.5)))
    annotations = [
        Annotation("depth_mm", "length", "sagittal", 60, (1,), (((50, 79.5, 89.5), (50, 79.5, 29.5)),)),
        Annotation("cobb_degrees", "angle", "coronal", 12.2, (1,), end_plates),
    ]
    overlay = render_overlay(result, annotations=annotations)
    pixels_per_mm = overlay.info["dpi"][0] / 25.4
    sagittal, coronal = split_views(overlay)
    assert (sagittal == 255).all(2).sum(0).argmax() / pixels_per_mm == pytest.approx(20, abs=0.3)
    angle_pixels = (coronal == ANGLE_COLOR).all(2)
    rows = np.flatnonzero(angle_pixels.sum(1) > 100)
    assert rows[[0, -1]] / pixels_per_mm == pytest.approx([20, 80], abs=0.4)
    assert np.flatnonzero(angle_pixels[rows[0]]).mean() / pixels_per_mm == pytest.approx(24.5, abs=0.6)
    assert {"60.0", "Cobb 12°"} <= set(drawn_texts)


def test_overlay_is_independent_of_axis_order_and_thread(anatomy):
    results = [reorient_result(anatomy, orientation) for orientation in ("RIP", "LAS", "SPL", "AIR")]
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda result: np.asarray(result.plot(), int), results)
    assert all(np.abs(other - first).mean() < 0.05 for other in others)


def test_ct_uses_bone_window(anatomy):
    scan = anatomy.scan.with_voxels(np.full(anatomy.scan.shape, 350, np.int16))
    gray_values = np.asarray(replace(anatomy, scan=scan, modality="CT").plot())[..., 0]
    assert np.bincount(gray_values.ravel()).argmax() == 127


@pytest.mark.parametrize("shape", [(1, 30, 40), (30, 1, 40), (30, 40, 1), (1, 1, 1)])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.filterwarnings("error")
def test_single_slice_and_empty_result(shape, label):
    pixels = np.asarray(make_segmentation(np.full(shape, label)).plot(), int)
    assert (pixels[..., 0] > pixels[..., 2]).any() == bool(label)


def test_jupyter_png_and_thumbnail(anatomy):
    full, thumbnail = (
        Image.open(BytesIO(png))
        for png in (anatomy._repr_png_(), render_overlay_png(anatomy, thumbnail=True))
    )
    assert full.tobytes() == anatomy.plot().tobytes()
    assert thumbnail.height < full.height / 2


@pytest.mark.parametrize(
    ("name", "signature"), [("a.PNG", b"\x89PNG"), ("a.jpg", b"\xff\xd8"), ("a.pdf", b"%PDF")]
)
def test_plot_format_follows_suffix(anatomy, tmp_path, name, signature):
    anatomy.discs.plot(tmp_path / "new" / name)
    assert (tmp_path / "new" / name).read_bytes().startswith(signature)


def test_plot_rejects_unknown_suffix(anatomy, tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        anatomy.plot(tmp_path / "a.nii")
    assert not list(tmp_path.iterdir())
