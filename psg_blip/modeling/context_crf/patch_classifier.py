"""The part of a fine-tuned model that teaches the default segmenter a dataset's own classes.

C: the dataset's classes
"""

from collections.abc import Collection

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from psg_blip.data.coco import COCO
from psg_blip.modeling.pretrained.dinov2 import FEATURE_DIM
from psg_blip.structures import Vocabulary, plain_name

NOT_IN_COCO = -1
UNSEEN_LOGIT = -30.0  # the bias of a class that has no example, so that it is never predicted


def name_key(name: str) -> str:
    """What two spellings of one name share, such as "Traffic_light" and "traffic light"."""
    words = plain_name(name.casefold()).replace("_", " ").replace("-", " ")
    return " ".join(words.split())


def coco_namesakes(vocabulary: Vocabulary) -> np.ndarray:
    """(C,) the COCO class of the same name and kind (thing or stuff), or NOT_IN_COCO."""
    coco_labels = {
        (name_key(name), name in COCO.things): label for label, name in enumerate(COCO.classes)
    }
    namesakes = []
    for label, name in enumerate(vocabulary.classes):
        is_thing = label < len(vocabulary.things)
        # Two of the dataset's classes may differ only in spelling. The first takes COCO's class.
        namesakes.append(coco_labels.pop((name_key(name), is_thing), NOT_IN_COCO))
    return np.array(namesakes, np.int64)


class PatchClassifier(nn.Module):
    """A linear classifier of DINOv2's patches, over the dataset's classes and the background.

    `psg-blip finetune` fits it. Its tensors are buffers, so that no later training changes them.

    Args:
        vocabulary: the dataset's.

    Attributes:
        is_new: (C,) bool: the classes that this classifier finds. The default segmenter finds the
            others, under their COCO names.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        num_classes = len(vocabulary.classes)
        self.weight = nn.Buffer(torch.zeros(num_classes + 1, FEATURE_DIM))
        self.bias = nn.Buffer(F.pad(torch.full((num_classes,), UNSEEN_LOGIT), (0, 1)))
        self.is_new = nn.Buffer(torch.from_numpy(coco_namesakes(vocabulary) == NOT_IN_COCO))

    def mark_as_new(self, names: Collection[str]) -> None:
        """Take these classes away from the default segmenter, although it knows their names."""
        for name in names:
            self.is_new[self.vocabulary.classes.index(name)] = True

    def unlearnt_classes(self) -> list[str]:
        """The new classes of which it has seen no example, so that nothing finds them."""
        is_unlearnt = self.is_new & (self.bias[:-1] == UNSEEN_LOGIT)
        return [self.vocabulary.classes[label] for label in is_unlearnt.nonzero()[:, 0]]

    @torch.no_grad()
    def forward(self, patches: Tensor) -> np.ndarray:
        """From (…, FEATURE_DIM) features to (…, C + 1) probabilities. The background is last."""
        return F.linear(patches.float(), self.weight, self.bias).softmax(-1).cpu().numpy()
