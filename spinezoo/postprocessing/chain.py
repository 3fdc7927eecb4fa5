"""Level decoding: a hidden Markov model of the chain of vertebrae and discs.

The observations are the instances, from the top. The state of an instance is a variant of the spine
and the index of a vertebra in that variant; a disc has the index of the vertebra above it. A path may
skip levels (missed or fused) and drop instances (false, or fragments). Costs are negative
log-probabilities.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spinezoo.core.levels import C1, DISC_OFFSET, L1, L5, L6, LEVEL_COUNT, T1, T12, T13
from spinezoo.imaging.volume import Array
from spinezoo.postprocessing.instances import Instance

_CERVICAL, _THORACIC, _LUMBAR = range(C1, T1), range(T1, L1), range(L1, L6)
# The vertebra labels of each variant from the top, and its prior probability.
VARIANTS = (
    (*_CERVICAL, *_THORACIC, *_LUMBAR),
    (*_CERVICAL, *_THORACIC, *_LUMBAR, L6),
    (*_CERVICAL, *_THORACIC, T13, *_LUMBAR),
    (*_CERVICAL, *range(T1, T12), *_LUMBAR),
)
_VARIANT_PRIORS = np.array([0.94, 0.025, 0.015, 0.02])
_STATE_COUNT = max(map(len, VARIANTS))
# The distance from a vertebra to the next in an adult, by label.
_TYPICAL_STEPS_MM = {C1: 14, 3: 18, 6: 16.5, T1: 20, 13: 23, T12: 29, 22: 35, L5: 34}

# The level head's errors are correlated along the chain, so each instance counts as less than one
# independent observation.
_EVIDENCE_WEIGHTS = {"vertebra": 0.4, "disc": 0.2}
_MIN_LEVEL_PROBABILITY = 0.004
_SKIP_COSTS = {"vertebra": 3.0, "disc": 1.5}
_MAX_SKIP_COST = 12.0
# An instance with `_FULL_SIZE_FRACTION` of its neighbours' volume has the whole cost and evidence.
_DROP_COSTS = {"vertebra": 10.0, "disc": 7.0}
_FULL_SIZE_FRACTION, _NEIGHBOURHOOD_MM = 0.6, 60.0
# A sliver at the edge of the scan is expected, but may also be a fragment of its neighbour.
_SLIVER_DROP_COST = 3.0
# The drop cost of two instances whose distance is these fractions of the usual step: they may be one.
_SPLIT_STEP_FRACTIONS, _SPLIT_DROP_COST = (0.5, 0.7), 1.5
_MERGE_DISTANCE_MM = 20.0
# Paths that drop consecutive instances at a higher total cost are not considered.
_MAX_DROP_COST = 22.0
# The error of the distance between two instances is relative, plus a part that does not shrink with it.
_DISTANCE_RELATIVE_ERROR, _DISTANCE_ERROR_MM, _TRUNCATED_ERROR_MM, _MAX_DISTANCE_COST = 0.15, 2.5, 5.0, 7.0
_OFF_COLUMN_COST = 14.0
_SACRUM_COST = 4.0
_ROOM_ABOVE_MM = 30.0


def _compute_expected_levels(sequence: Sequence[int]) -> Array:
    """Return the level, from C1 to L5, that the level head is expected to give each state of a variant.

    The head knows only the usual counts. In a region of another length it is expected to count from the
    nearer end, so its output slides by one level over the region.
    """
    lumbar_start = sequence.index(L1)
    thoracic = np.linspace(T1, T12, lumbar_start - len(_CERVICAL))
    lumbar = np.linspace(L1, L5, len(sequence) - lumbar_start)
    return np.concatenate([_CERVICAL, thoracic, lumbar, [L5] * (_STATE_COUNT - len(sequence))])


# Tables with axes (variant, state). The label of an unused state is 0.
_LABELS = np.array([(*sequence, *[0] * (_STATE_COUNT - len(sequence))) for sequence in VARIANTS])
_EXPECTED_LEVELS = np.array([_compute_expected_levels(sequence) for sequence in VARIANTS])
_EXPECTED_OUTPUTS = np.maximum(1 - abs(_EXPECTED_LEVELS[..., None] - np.arange(C1, C1 + LEVEL_COUNT)), 0)
_SLOT_STEPS_MM = np.repeat(
    np.interp(_EXPECTED_LEVELS, list(_TYPICAL_STEPS_MM), list(_TYPICAL_STEPS_MM.values())) / 2, 2, 1
)
_SLOT_POSITIONS_MM = np.cumsum(_SLOT_STEPS_MM, 1) - _SLOT_STEPS_MM
_IS_LAST = np.arange(_STATE_COUNT) == np.array([[len(sequence) - 1] for sequence in VARIANTS])


@dataclass(frozen=True)
class DecodedInstance:
    """An instance of the most probable chain.

    Attributes:
        label: Its value in an anatomy label map; 0 if its level has none, such as a disc between T11 and L1.
        slot: Its index in the alternating sequence of vertebrae and discs, from C1.
        confidence: The posterior probability of `label`, given that the instance is real.
        size: Its volume relative to a complete instance, at most 1.
    """

    instance: Instance
    label: int
    slot: int
    confidence: float
    size: float


def decode_chain(instances: Sequence[Instance], has_discs: bool) -> list[DecodedInstance]:
    """Return the instances on the most probable path, from the top, with the posteriors of their levels.

    `has_discs` says whether the model segments discs; otherwise a missing disc costs nothing.
    """
    instances = sorted(instances, key=lambda instance: instance.position_mm[1])
    if not instances:
        return []
    sizes = _compute_relative_sizes(instances)
    emissions = np.array([_compute_emission(*row) for row in zip(instances, sizes, strict=True)])
    dropped = np.r_[0, np.cumsum(_compute_drop_costs(instances, sizes))]
    skip_costs = _compute_skip_costs(has_discs)
    transitions = {
        (upper, lower): np.exp(
            dropped[upper + 1]
            - dropped[lower]
            - _compute_transition_costs(instances[upper], instances[lower], skip_costs)
        )
        for lower in range(len(instances))
        for upper in range(lower)
        if dropped[lower] - dropped[upper + 1] <= _MAX_DROP_COST
    }
    # A chain that starts well below the top of the grid starts at C1, or else has missed a vertebra.
    has_room_above = np.array([instance.position_mm[1] > _ROOM_ABOVE_MM for instance in instances])
    missed_costs = _SKIP_COSTS["vertebra"] * has_room_above[:, None, None] * (_LABELS != C1)
    starts = np.exp(-dropped[:-1, None, None] - missed_costs) * _VARIANT_PRIORS[:, None]
    ends = np.exp(dropped[1:] - dropped[-1])[:, None, None]
    path = _run_viterbi(emissions, transitions, starts, ends)
    posteriors = _run_forward_backward(emissions, transitions, starts, ends)

    # A dropped fragment merges into its nearest retained instance, which may take its level instead.
    for index, instance in enumerate(instances):
        hosts = [other for other in path if instances[other].structure == instance.structure]
        if index not in path and hosts:
            distances_mm = [
                np.linalg.norm(instances[host].centroid_mm - instance.centroid_mm) for host in hosts
            ]
            if min(distances_mm) < _MERGE_DISTANCE_MM:
                posteriors[hosts[np.argmin(distances_mm)]] += posteriors[index]
    decoded = []
    for index, state in sorted(path.items()):
        instance, labels = instances[index], _get_labels(instances[index].structure)
        confidence = min(
            float(posteriors[index][labels == labels[state]].sum() / posteriors[index].sum()), 1.0
        )
        slot = int(_get_slots(instance.structure)[state[1]])
        decoded.append(DecodedInstance(instance, int(labels[state]), slot, confidence, float(sizes[index])))
    return decoded


def _get_slots(structure: str) -> Array:
    return 2 * np.arange(_STATE_COUNT) + (structure == "disc")


def _get_labels(structure: str) -> Array:
    if structure == "vertebra":
        return _LABELS
    is_t11_l1 = (_LABELS == T12 - 1) & (np.roll(_LABELS, -1, 1) == L1)
    return np.where((_LABELS > C1) & ~is_t11_l1, _LABELS + DISC_OFFSET, 0)


def _compute_relative_sizes(instances: Sequence[Instance]) -> Array:
    """Return each instance's volume relative to the largest of its structure nearby, at most 1."""
    volumes = np.array([instance.volume_mm3 for instance in instances])
    heights_mm = np.array([instance.position_mm[1] for instance in instances])
    structures = np.array([instance.structure for instance in instances])
    is_near = (abs(heights_mm[:, None] - heights_mm) < _NEIGHBOURHOOD_MM) & (
        structures[:, None] == structures
    )
    # An isolated instance is compared with the whole column instead.
    is_near |= (is_near.sum(1, keepdims=True) == 1) & (structures[:, None] == structures)
    return np.asarray(np.minimum(volumes / (is_near * volumes).max(1) / _FULL_SIZE_FRACTION, 1))


def _compute_drop_costs(instances: Sequence[Instance], sizes: Array) -> Array:
    """Return the cost of treating each of `instances`, ordered from the top, as false."""
    costs = sizes * [_DROP_COSTS[instance.structure] for instance in instances]
    costs[(sizes < 1) & [instance.is_truncated for instance in instances]] = _SLIVER_DROP_COST
    for structure in _DROP_COSTS:
        indices = [i for i, item in enumerate(instances) if item.structure == structure and sizes[i] > 0.5]
        if len(indices) < 4:
            continue
        steps_mm = np.linalg.norm(np.diff([instances[i].position_mm for i in indices], axis=0), axis=1)
        for index, step_mm in enumerate(steps_mm):
            usual_mm = np.median(np.delete(steps_mm, index)[max(index - 3, 0) : index + 3])
            cost = np.interp(
                step_mm / usual_mm, _SPLIT_STEP_FRACTIONS, (_SPLIT_DROP_COST, _DROP_COSTS[structure])
            )
            pair = indices[index : index + 2]
            if not any(instances[i].is_truncated for i in pair):
                costs[pair] = np.minimum(costs[pair], cost)
    # An instance below the top of the sacrum is a sacral segment or a remnant of a disc.
    return np.asarray(costs * [1 - min(2 * instance.sacrum_above, 0.8) for instance in instances])


def _compute_emission(instance: Instance, size: float) -> Array:
    """Return the likelihood of each state, relative to the best one."""
    likelihood = _EXPECTED_OUTPUTS @ instance.level_probabilities + _MIN_LEVEL_PROBABILITY
    likelihood = (likelihood / likelihood.max()) ** (size * _EVIDENCE_WEIGHTS[instance.structure])
    likelihood *= np.exp(-_SACRUM_COST * size * min(2 * instance.sacrum_below, 1) * ~_IS_LAST)
    return np.asarray(likelihood * ((C1 if instance.structure == "disc" else 0) < _LABELS))


def _compute_skip_costs(has_discs: bool) -> Array:
    """Return the cost of a step between two slots; infinite unless the second is the lower."""
    costs = np.tile([_SKIP_COSTS["vertebra"], _SKIP_COSTS["disc"] * has_discs], _STATE_COUNT)
    costs[1] = 0  # There is no disc between C1 and C2.
    totals, slots = np.cumsum(costs), np.arange(len(costs))
    between = np.minimum((totals - costs) - totals[:, None], _MAX_SKIP_COST)
    return np.where(slots > slots[:, None], between, np.inf)


def _compute_transition_costs(upper: Instance, lower: Instance, skip_costs: Array) -> Array:
    """Return the costs with axes (variant, state of `upper`, state of `lower`)."""
    first, second = _get_slots(upper.structure), _get_slots(lower.structure)
    step_mm = lower.position_mm - upper.position_mm
    expected_mm = _SLOT_POSITIONS_MM[:, None, second] - _SLOT_POSITIONS_MM[:, first, None]
    error_mm = _DISTANCE_ERROR_MM + _TRUNCATED_ERROR_MM * (upper.is_truncated or lower.is_truncated)
    variance = (_DISTANCE_RELATIVE_ERROR * expected_mm) ** 2 + error_mm**2
    costs = np.minimum((np.linalg.norm(step_mm) - expected_mm) ** 2 / (2 * variance), _MAX_DISTANCE_COST)
    sideways_mm, down_mm, back_mm = np.abs(step_mm)
    is_off_column = sideways_mm > down_mm + 20 or back_mm > 1.5 * down_mm + 35
    return np.asarray(costs + skip_costs[np.ix_(first, second)] + _OFF_COLUMN_COST * is_off_column)


def _run_viterbi(
    emissions: Array, transitions: dict[tuple[int, int], Array], starts: Array, ends: Array
) -> dict[int, tuple[int, int]]:
    """Return the state of each instance on the most probable path, by the instance's index."""
    scores = starts * emissions
    previous = np.full((*emissions.shape, 2), -1)
    for (upper, lower), transition in transitions.items():
        candidates = scores[upper][:, :, None] * transition
        best = candidates.max(1) * emissions[lower]
        is_better = best > scores[lower]
        scores[lower][is_better] = best[is_better]
        previous[lower][is_better, 0], previous[lower][is_better, 1] = upper, candidates.argmax(1)[is_better]
    index, variant, state = map(int, np.unravel_index((scores * ends).argmax(), scores.shape))
    path = {}
    while index >= 0:
        path[index] = (variant, state)
        index, state = previous[index, variant, state].tolist()
    return path


def _run_forward_backward(
    emissions: Array, transitions: dict[tuple[int, int], Array], starts: Array, ends: Array
) -> Array:
    """Return the posterior of each instance and state. The rest is the probability of being dropped."""
    forward, backward = starts * emissions, ends * np.ones_like(emissions)
    for (upper, lower), transition in transitions.items():
        forward[lower] += np.einsum("vi,vij->vj", forward[upper], transition) * emissions[lower]
    for (upper, lower), transition in reversed(transitions.items()):
        backward[upper] += np.einsum("vij,vj->vi", transition, emissions[lower] * backward[lower])
    return np.asarray(forward * backward / max((forward * ends).sum(), np.finfo(float).tiny))
