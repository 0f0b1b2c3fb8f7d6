from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from psg_blip.checkpoint import Weights, save_checkpoint
from psg_blip.data.statistics import LabelStatistics
from psg_blip.modeling.base.predicate_loss import CrossEntropyLoss, SeesawLoss
from psg_blip.modeling.ml_gcn.classifier import label_classifier
from psg_blip.modeling.ml_gcn.label_graph import adjacency, cooccurrence, predicate_similarity
from tests.helpers import WORDS, config, labelled_model, samples, small_model

RECORDS = [
    {"segments_info": [{"category_id": label} for label in labels], "relations": relations}
    for labels, relations in [
        ([0, 0, 1], [[0, 2, 0], [1, 2, 1]]),
        ([0, 2], [[1, 0, 0]]),
        ([0, 0], [[0, 1, 0]]),
    ]
]


def test_the_label_graph_on_paper():
    """Cats are in all three photos, a dog in one, grass in another, and the sky in none."""
    strengths = cooccurrence(LabelStatistics(RECORDS, WORDS), "classes")
    assert strengths == pytest.approx(
        np.array([[1, 1 / 3, 1 / 3, 0], [1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 0]])
    )
    link = 0.2 / 0.8**0.5  # the rare draw on the common, and an empty row is scaled back to 1
    expected = [[1, 0, 0, 0], [link, 0.8, 0, 0], [link, 0, 0.8, 0], [0, 0, 0, 1]]
    assert adjacency(strengths, 0.4, 0.2) == pytest.approx(np.array(expected))
    assert adjacency(strengths, 0.3, 0.2)[0] == pytest.approx([0.8, 0.1, 0.1, 0])
    # "on" has the ends (2, 0, 1, 0 | 2, 1, 0, 0), and "near" (1, 0, 0, 0 | 0, 1, 0, 0).
    assert predicate_similarity(LabelStatistics(RECORDS, WORDS))[0] == pytest.approx(
        [1, 3 / 20**0.5, 0]
    )


def test_the_classifier_against_its_formula_and_after_each_kind_of_change():
    cfg = config(
        "MODEL.GCN.ENABLED", True, "MODEL.LABELS.VECTORS", "one-hot", "MODEL.GCN.HIDDEN", 7
    )
    layer = label_classifier(cfg.MODEL, "predicates", 3, 5, none=True)
    x = torch.randn(2, 5)
    layer.graph.fill(LabelStatistics(RECORDS, WORDS))

    @torch.no_grad()
    def check():
        graph = layer.graph
        hidden = F.leaky_relu(graph.adjacency @ graph.vectors @ graph.first.weight.T, 0.2)
        weight = torch.cat([graph.adjacency @ hidden @ graph.second.weight.T, layer.free])
        torch.testing.assert_close(layer.eval()(x), x @ weight.T + layer.bias)
        assert layer.weight is layer.weight

    check()
    layer.train()(x).sum().backward()
    torch.optim.AdamW(layer.parameters(), 0.1, fused=True).step()
    check()
    layer.load_state_dict(
        {key: torch.randn_like(value) for key, value in layer.state_dict().items()}
    )
    torch.testing.assert_close(layer.weight.detach(), torch.no_grad()(lambda: layer.weight)())


@pytest.mark.parametrize("name", ["CATQ", "Mask2FormerCRF", "MLGCN"])
@pytest.mark.parametrize("gcn", [False, True])
def test_starting_from_the_same_names_in_another_order_changes_nothing(split, tmp_path, name, gcn):
    options = (
        "MODEL.META_ARCHITECTURE",
        name,
        "MODEL.GCN.ENABLED",
        gcn,
        "MODEL.GCN.HIDDEN",
        8,
        "MODEL.CATQ.GROUNDED",
        True,
    )
    cfg, source = labelled_model(split, *options)
    save_checkpoint(tmp_path / "a.pth", source, cfg)
    old = split.vocabulary
    words = replace(old, things=old.things[::-1], predicates=old.predicates[::-1])
    records = [
        record
        | {"relations": [[s, o, 7 - p] for s, o, p in record["relations"]]}
        | {
            "segments_info": [
                s | {"category_id": words.classes.index(old.classes[s["category_id"]])}
                for s in record["segments_info"]
            ]
        }
        for record in split.records
    ]
    other, model = small_model("MODEL.LABELS.VECTORS", "one-hot", *options, vocabulary=words)
    Weights(str(tmp_path / "a.pth")).initialise(model, other)
    model.read_labels(records)
    torch.testing.assert_close(
        model(samples(other, records[:1])), source(samples(cfg, split.records[:1]))
    )


@pytest.mark.parametrize("loss", [CrossEntropyLoss(3, 0.5), SeesawLoss(3, 0.8, 2, 0.01, 0.5)])
def test_logit_adjustment_on_paper(loss):
    loss.observe(torch.tensor([100, 4, 0]))
    logits = torch.tensor([0.4, 0.2, 0.1, 0.3]).log()
    none = loss.log_probabilities(logits)[-1].exp().item()
    shares = np.array([0.4 / 10, 0.2 / 2, 0.1 / 10]) / 0.15
    assert loss.probabilities(logits).tolist() == pytest.approx(
        [*shares * (1 - none), none], rel=1e-5
    )
