"""The phantom's tissues, painted from the skin inwards."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from spinezoo.imaging.volume import Array
from spinezoo.phantom import canvas as tissues
from spinezoo.phantom import tubes
from spinezoo.phantom.canvas import Canvas, Region, Tissue
from spinezoo.phantom.skeleton import Skeleton
from spinezoo.phantom.solids import Disc, Rod, Vertebra
from spinezoo.phantom.tubes import Tube, TubeFactory

_CORTEX_MM = 1.0

_PELVIS = (
    Rod((50, -48, 2), (68, -2, -8), (9, 14, 30)),
    Rod((68, -2, 5), (120, 50, 14), (7, 9, 36)),
    Rod((68, 0, -25), (82, 30, -85), (13, 20, 16)),
)
_RIB = (Rod((22, 2, 8), (42, -22, 2), (4, 4, 5)), Rod((42, -22, 2), (95, -26, -24), (4, 3.2, 5.5)))


def paint_anatomy(canvas: Canvas, skeleton: Skeleton) -> dict[str, Array]:
    """Paint all tissues, and return a label map for each structure.

    The discs and the vertebrae are labelled 1, 2, ... from the bottom; the canal and the sacrum are 1.
    """
    labels = {name: np.zeros(canvas.grid.shape, np.uint8) for name in ("canal", "sacrum", "vertebra", "disc")}
    factory = TubeFactory(skeleton)
    _paint_trunk(canvas, factory)
    _paint_organs(canvas, factory)
    region, inside = _paint_canal(canvas, factory)
    labels["canal"][region.box][inside] = 1
    for disc in skeleton.discs:
        region = canvas.select_region(disc.frame, *disc.bounds)
        region.paint_tissue(disc.compute_distance(region.points) - 0.8, tissues.LIGAMENT)
    for vertebra in skeleton.vertebrae:
        _paint_ligaments(canvas, vertebra)
        if vertebra.level.startswith("T"):
            _paint_rods(canvas, vertebra.frame, _RIB)
    _paint_rods(canvas, np.eye(4), _PELVIS)
    for region, distance in _paint_bone(canvas, skeleton.sacrum, tissues.MARROW):
        labels["sacrum"][region.box][distance < 0] = 1
    for label, vertebra in enumerate(skeleton.vertebrae, 1):
        ((region, distance),) = _paint_bone(canvas, [vertebra], tissues.DENSE_MARROW)
        labels["vertebra"][region.box][distance < 0] = label
    for joint in skeleton.sacral_joints:
        region, inside = _paint_disc(canvas, joint)
        labels["sacrum"][region.box][inside] = 1
    for label, disc in enumerate(skeleton.discs, 1):
        region, inside = _paint_disc(canvas, disc)
        labels["disc"][region.box][inside] = label
    return labels


def _sample_tube(canvas: Canvas, tube: Tube) -> tuple[Region, Array]:
    region = canvas.select_region(np.eye(4), *tube.bounds)
    return region, tube.compute_distance(region.points)


def _paint_trunk(canvas: Canvas, factory: TubeFactory) -> None:
    region, skin = _sample_tube(canvas, factory.make_tube(tubes.TRUNK, straight=True))
    _, y, z = region.points
    in_front = y - np.interp(z, factory.heights, factory.wall).astype(np.float32)
    region.paint_tissue(skin, tissues.SKIN)
    region.paint_tissue(skin + 1.5, tissues.FAT, 0.07 * region.generate_texture((6, 6, 2.5)))
    region.paint_tissue(np.maximum(abs(skin + 20) - 5, -10 - in_front), tissues.MUSCLE)
    loops = region.generate_texture((12, 12, 12))
    bowel = np.maximum(np.maximum(skin + 28, 52 - in_front), 6 * (-0.35 - loops))
    region.paint_tissue(bowel, tissues.BOWEL, 0.3 * region.generate_texture((5, 5, 5)))
    region.paint_tissue(bowel + 10, tissues.AIR)


def _paint_organs(canvas: Canvas, factory: TubeFactory) -> None:
    for profile, tissue in (
        (tubes.KIDNEYS, tissues.KIDNEY),
        (tubes.VESSELS, tissues.BLOOD),
        (tubes.PSOAS, tissues.MUSCLE),
    ):
        region, distance = _sample_tube(canvas, factory.make_tube(profile))
        region.paint_tissue(distance - 2, tissues.FAT)
        region.paint_tissue(distance, tissue, 0.12 * region.generate_texture((4, 20, 3)))
    region, distance = _sample_tube(canvas, factory.make_tube(tubes.RECTUM))
    region.paint_tissue(distance, tissues.BOWEL)
    region.paint_tissue(distance + 6 + 3 * region.generate_texture((9, 9, 9)), tissues.AIR)
    region, distance = _sample_tube(canvas, factory.make_tube(tubes.BACK_MUSCLE))
    fibres = region.generate_texture((3, 16, 2.2))
    region.paint_tissue(distance, tissues.MUSCLE, 0.1 * fibres)
    region.paint_tissue(np.maximum(distance + 1, 1.5 - 0.9 * fibres), tissues.FAT)


def _paint_canal(canvas: Canvas, factory: TubeFactory) -> tuple[Region, Array]:
    """Paint the canal and its contents, and return the region and the mask of the dural sac."""
    region, distance = _sample_tube(canvas, factory.make_tube(tubes.CANAL))
    region.paint_tissue(distance - 1, tissues.FAT)
    sac_region, sac_distance = _sample_tube(canvas, factory.make_dural_sac())
    sac_region.paint_tissue(sac_distance - 0.7, tissues.LIGAMENT)
    sac_region.paint_tissue(sac_distance, tissues.FLUID)
    for profile in (tubes.CORD, *tubes.ROOTS):
        region, distance = _sample_tube(canvas, factory.make_tube(profile))
        region.paint_tissue(distance, tissues.NERVE)
    return sac_region, sac_distance < 0


def _sample_rods(canvas: Canvas, frame: Array, rods: Sequence[Rod]) -> tuple[Region, Array]:
    corners = [corner for rod in rods for corner in rod.bounds]
    region = canvas.select_region(frame, np.min(corners, axis=0), np.max(corners, axis=0))
    return region, reduce(np.minimum, (rod.compute_distance(region.points) for rod in rods))


def _paint_rods(canvas: Canvas, frame: Array, rods: Sequence[Rod]) -> None:
    region, distance = _sample_rods(canvas, frame, rods)
    region.paint_tissue(distance, tissues.CORTEX)
    region.paint_tissue(distance + 1.3 * _CORTEX_MM, tissues.MARROW)


def _paint_ligaments(canvas: Canvas, vertebra: Vertebra) -> None:
    """Paint the ligaments between `vertebra` and the one below, and the nerve root under its pedicle."""
    pedicle, _, spinous = vertebra.arch[:3]
    side, (_, tip, droop) = pedicle.start[0], spinous.end
    flavum = Rod((side - 3, -15, -17), (2, -22.5, -18), (3, 2.6, 10))
    supraspinous = Rod((0, tip - 5, droop - 18), (0, tip - 5, droop + 16), (4, 2.5, 5))
    interspinous = Rod((0, -28, droop / 2 - 15), (0, tip, droop - 16), (2, 4, 5))
    nerve = Rod((side - 3, -4, -5), (side + 12, -1, -15), (3, 2.8, 3))
    front = (vertebra.below.depth + vertebra.above.depth) / 2 - 5.5
    longitudinal = Rod((0, front, -14), (0, front, 14), (12, 5, 4))
    for rod, tissue in (
        (longitudinal, tissues.LIGAMENT),
        (flavum, tissues.MUSCLE),
        (supraspinous, tissues.LIGAMENT),
        (interspinous, tissues.MUSCLE),
        (nerve, tissues.NERVE),
    ):
        region, distance = _sample_rods(canvas, vertebra.frame, [rod])
        region.paint_tissue(distance, tissue)


def _paint_bone(
    canvas: Canvas, segments: Sequence[Vertebra], arch_marrow: Tissue
) -> list[tuple[Region, Array]]:
    """Paint `segments` as one fused bone, with no cortex where they overlap."""
    regions = [canvas.select_region(segment.frame, *segment.bounds) for segment in segments]
    samples = [
        (region, segment.compute_body_distance(region.points), segment.compute_arch_distance(region.points))
        for segment, region in zip(segments, regions, strict=True)
    ]
    bones = [(region, np.minimum(body, arch)) for region, body, arch in samples]
    for region, distance in bones:
        region.paint_tissue(distance, tissues.CORTEX)
    for region, body, arch in samples:
        texture = 0.08 * region.generate_texture((2.2, 2.2, 2.2))
        region.paint_tissue(arch + 1.2 * _CORTEX_MM, arch_marrow, texture)
        region.paint_tissue(body + _CORTEX_MM, tissues.MARROW, texture)
    return bones


def _paint_disc(canvas: Canvas, disc: Disc) -> tuple[Region, Array]:
    region = canvas.select_region(disc.frame, *disc.bounds)
    x, y, z = region.points
    _, plate = disc.compute_surface_distances(region.points)
    distance = disc.compute_distance(region.points)
    region.paint_tissue(distance, tissues.ANNULUS)
    # The nucleus lies a little behind the centre, fades into the annulus and has a darker cleft.
    fade = (0.66 - disc.compute_radius(x, y + 1)) / 0.3
    fraction = (
        (0.5 + fade).clip(0, 1) * (-0.3 - plate / 1.6).clip(0, 1) * (1 - 0.4 * np.exp(-np.minimum(z * z, 20)))
    )
    region.paint_tissue(
        (0.5 - fraction) * canvas.edge_mm, tissues.NUCLEUS, 0.07 * region.generate_texture((5, 2, 5))
    )
    return region, distance < 0
