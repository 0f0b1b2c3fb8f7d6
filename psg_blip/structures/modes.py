"""What a model is given, and what it is asked for."""

from typing import Literal

Mode = Literal["sgdet", "sgcls", "predcls", "object_tags", "predicate_tags"]

# The heading of each mode's scores.
MEANINGS = {
    "sgdet": "SGDet: the model is given the photo alone",
    "sgcls": "SGCls: the model is given the masks",
    "predcls": "PredCls: the model is given the masks and their classes",
    "object_tags": "object tags: which classes a photo shows",
    "predicate_tags": "predicate tags: which predicates a photo shows",
}

# The modes in which the model does not segment the photo itself.
GIVEN_MASKS = ("sgcls", "predcls")

# For each mode that tags photos, the attribute of `Vocabulary` that holds the tags' names.
TAGGED = {"object_tags": "classes", "predicate_tags": "predicates"}
