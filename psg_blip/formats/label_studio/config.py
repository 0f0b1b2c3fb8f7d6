"""The labelling config: the XML that tells Label Studio which tools and names to offer."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from psg_blip.data.catalog import distinct_colour
from psg_blip.utils.errors import PsgError

# The names of the config's tags. A task's results refer to them.
IMAGE_TAG = "image"
CLASS_TAG = "class"
BRUSH_TAG = "brush"

# Label Studio serves a local file at this address, followed by its path from the document root.
LOCAL_FILES_URL = "/data/local-files/?d="

# Label Studio reads "$word" as a variable, and XML cannot hold control characters.
UNUSABLE_IN_NAME = re.compile(r"\$[\w\[\].{}]|[\x00-\x1f]")


def labelling_config(classes: Sequence[str], predicates: Sequence[str]) -> str:
    """The config for drawing regions with a brush, polygons or rectangles, and relating them.

    Args:
        classes: the names that a region may have.
        predicates: the names that a relation may have.

    Returns:
        XML, with a line for each name, so that the user can add more.
    """
    for name in (*classes, *predicates):
        if UNUSABLE_IN_NAME.search(name):
            raise PsgError(
                f"Label Studio cannot show the name {name!r}, which has a $ or a control character"
            )

    view = Element("View", style="padding-top: 3em")  # relations are drawn above their regions
    SubElement(view, "Image", name=IMAGE_TAG, value="$image", zoom="true", zoomControl="true")
    SubElement(view, "Brush", name=BRUSH_TAG, toName=IMAGE_TAG)
    SubElement(view, "Polygon", name="polygon", toName=IMAGE_TAG)
    SubElement(view, "Rectangle", name="rectangle", toName=IMAGE_TAG, canRotate="false")

    SubElement(view, "Filter", name="filter", toName=CLASS_TAG, minlength="1")
    labels = SubElement(view, "Labels", name=CLASS_TAG, toName=IMAGE_TAG)
    for index, name in enumerate(classes):
        colour = bytes(round(255 * channel) for channel in distinct_colour(index))
        SubElement(labels, "Label", value=name, background=f"#{colour.hex()}")

    relations = SubElement(view, "Relations", choice="multiple")
    for name in predicates:
        SubElement(relations, "Relation", value=name)

    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
