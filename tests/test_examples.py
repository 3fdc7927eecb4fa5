import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
# The text that each example prints, and a file that it writes.
EXPECTED = {
    "anatomy.py": ("canal", "spine.png"),
    "custom_head.py": ("L5-S1: probability", "custom-head.keras"),
    "segment.py": ("L4-L5", "discs.png"),
    "finetune.py": ("Dice before", "discs.nii.gz"),
    "keras_fit.py": ("val_loss", "my-model"),
    "simpleitk_pipeline.py": ("Vertebra 2", "spine-only.mha"),
}


@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example_output(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script])
    runpy.run_path(str(EXAMPLES / script))
    printed, written = EXPECTED[script]
    assert printed in capsys.readouterr().out
    assert (tmp_path / written).exists()
