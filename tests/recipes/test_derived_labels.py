import numpy as np

import packed
import spinezoo
from derived_labels import add_discs_and_canal
from spinezoo.core import levels
from spinezoo.evaluation.metrics import compute_dice


def test_derived_discs_and_canal_match_phantom():
    phantom = spinezoo.make_phantom("CT", spacing=(1.5, 1.5, 1.5), field_of_view=(100, 150, 130), centre="L2")
    truth = phantom.anatomy_labels
    codes = add_discs_and_canal(np.where(truth <= levels.L5, truth, 0), phantom.scan.spacing)
    for level in (levels.L1, levels.L1 + 1):
        assert compute_dice(codes == packed.DISC + level, truth == levels.DISC_OFFSET + level) > 0.8
    rows = np.s_[:, 30:70]
    assert compute_dice(codes[rows] == packed.CANAL, truth[rows] == levels.CANAL) > 0.7
