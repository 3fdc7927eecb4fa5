from .analysis.alignment import Alignment
from .analysis.measurements import DiscMeasurements, Measurements, VertebraMeasurements, measure
from .anatomy import Anatomy
from .anatomy_loading import load_anatomy
from .baselines.bootstrap import bootstrap_labels
from .cohort.records import Cohort, ScanRecord
from .cohort.run import segment_cohort
from .core.errors import InputError, SpinezooError, WeightsError
from .core.files import WriteError
from .core.flags import Flag
from .evaluation.comparison import evaluate
from .evaluation.scores import Evaluation
from .export.exporter import export_onnx
from .imaging.preprocessing import Preprocessing
from .imaging.volume import Volume
from .io.reading import read
from .phantom.generator import Phantom, make_phantom
from .pipeline import segment, segment_anatomy, segment_ivd, segment_spine
from .result import Segmentation
from .training.augmentation import Augmentation
from .training.datasets import patch_dataset
from .training.finetuning import FinetuneReport, finetune
from .training.redundant import redundant_labels
from .version import __version__
from .weights.manifest import list_weights
from .zoo import dsms_fcn, load_model, patch_cnn, preprocess_scan, save_model

__all__ = [
    "Alignment",
    "Anatomy",
    "Augmentation",
    "Cohort",
    "DiscMeasurements",
    "Evaluation",
    "FinetuneReport",
    "Flag",
    "InputError",
    "Measurements",
    "Phantom",
    "Preprocessing",
    "ScanRecord",
    "Segmentation",
    "SpinezooError",
    "VertebraMeasurements",
    "Volume",
    "WeightsError",
    "WriteError",
    "__version__",
    "bootstrap_labels",
    "dsms_fcn",
    "evaluate",
    "export_onnx",
    "finetune",
    "list_weights",
    "load_anatomy",
    "load_model",
    "make_phantom",
    "measure",
    "patch_cnn",
    "patch_dataset",
    "preprocess_scan",
    "read",
    "redundant_labels",
    "save_model",
    "segment",
    "segment_anatomy",
    "segment_cohort",
    "segment_ivd",
    "segment_spine",
]
