"""What the readers of box annotations return."""

from dataclasses import dataclass, field

import numpy as np

from psg_blip.utils.boxes import box_ious

SAME_OBJECT_IOU = 0.6

Box = tuple[float, float, float, float]  # XYXY, in pixels


@dataclass
class BoxGraph:
    """One photo's objects and relations, in its source's own words."""

    photo: str
    width: float
    height: float
    names: list[str] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    relations: list[tuple[int, int, str]] = field(default_factory=list)  # subject, object, name

    def add(self, name: str, box: Box) -> int:
        """Append an object, and return its index."""
        self.names.append(name)
        self.boxes.append(box)
        return len(self.names) - 1

    def find_or_add(self, name: str, box: Box) -> int:
        """The object's index. Some sources draw one object again for each of its relations."""
        same_name = [index for index, other in enumerate(self.names) if other == name]
        if same_name:
            ious = box_ious(np.array([box]), np.array(self.boxes)[same_name])[0]
            if ious.max() >= SAME_OBJECT_IOU:
                return same_name[ious.argmax()]
        return self.add(name, box)
