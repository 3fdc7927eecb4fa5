"""The released model of each task."""

from typing import Literal, NamedTuple

from spinezoo.core.structures import StructureName

type Modality = Literal["MR", "CT"]


class Task(NamedTuple):
    weights: str
    modality: Modality
    structure: StructureName


# By the name that the command line and `segment_cohort` use.
TASKS = {"ivd": Task("ivd-mri", "MR", "disc"), "spine": Task("spine-ct", "CT", "vertebra")}
TASKS_BY_MODALITY = {task.modality: task for task in TASKS.values()}
