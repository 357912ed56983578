"""The largest inputs that priorseg takes, and how many detections it gives."""

import math

MAX_PIXELS = 160_000_000
MAX_JSON_BYTES = 4 * 2**30
MAX_OBJECTS = 10_000  # in one image
# pycocotools walks every pixel of an outline, so a far-off point would exhaust its memory.
MAX_COORDINATE = 1_000_000
USUAL_CAP = 100  # COCO's count of detections an image
USUAL_THRESHOLD = 0.4  # the lowest score shown, where validation has chosen none


def cap_for(most_objects: int) -> int:
    """COCO's cap where that is enough; else room for half as many again, in round hundreds."""
    return USUAL_CAP if most_objects <= USUAL_CAP else math.ceil(1.5 * most_objects / 100) * 100
