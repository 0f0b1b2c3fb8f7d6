"""What a model is given, and what it is asked for."""

from typing import Literal

Mode = Literal["sgdet", "sgcls", "predcls", "object_tags", "predicate_tags"]
MEANINGS = {
    "sgdet": "SGDet: the model is given the photo alone",
    "sgcls": "SGCls: the model is given the masks",
    "predcls": "PredCls: the model is given the masks and their classes",
    "object_tags": "object tags: which classes a photo shows",
    "predicate_tags": "predicate tags: which predicates a photo shows",
}
GIVEN_MASKS = ("sgcls", "predcls")
TAGGED = {"object_tags": "classes", "predicate_tags": "predicates"}
