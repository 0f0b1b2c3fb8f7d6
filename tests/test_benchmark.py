import json

import pytest

from benchmarks import workload
from benchmarks.completing import Completing
from benchmarks.heads import CrfHead
from benchmarks.launches import EIGHT_PHOTOS, ONE_PHOTO, count_operations
from benchmarks.models import Inference, Training
from benchmarks.run import main


@pytest.mark.parametrize(("name", "triplets"), [("CATQ", 100), ("Mask2Former", 0)])
def test_random_weights_spare_no_work(name, triplets):
    options = ["MODEL.META_ARCHITECTURE", name, "MODEL.DECODER.SLOTS", "100"]
    assert Inference("demo.yaml", "cpu", options).prepare((150, 203))() == {
        "segments": 20,
        "triplets": triplets,
    }


def test_nor_do_they_in_a_grounded_model_or_the_crf():
    grounded = Inference(
        "demo.yaml", "cpu", ["MODEL.CATQ.GROUNDED", "True", "MODEL.DECODER.SLOTS", "100"]
    )
    assert grounded.prepare((150, 203))() == {"segments": 20, "triplets": 100}
    assert CrfHead("demo.yaml", "cpu", 30).prepare((150, 203))() == {"segments": 30}


def test_a_timed_completion_does_all_that_the_command_does():
    completed, probabilities = Completing("small/expansion.yaml", "cpu").prepare((20, 25))()
    assert len(completed.suggestions.labels) == 1 and len(completed.suggestions.edges) > 5
    assert probabilities.shape == (25, 56)


def test_a_timed_step_moves_the_weights():
    side = Training("demo.yaml", "cpu", ["SOLVER.WARMUP_ITERS", "0"])
    before = side.trainer.model.decoder.queries.clone()
    side.prepare(((50, 70), (64, 40)))()
    assert (side.trainer.model.decoder.queries != before).float().mean() > 0.9


def test_no_two_sizes_of_the_stream_pad_alike():
    assert len({(-(-height // 32), -(-width // 32)) for height, width in workload.stream(31)}) == 31


def test_report(scenes, trained, tmp_path, capsys):
    files = (
        "--data",
        scenes,
        "--predictions",
        trained / "inference/demo_test/graphs.jsonl",
        "--json",
        tmp_path / "a",
    )
    main(["scoring", "--images", "12", *map(str, files)])
    floor, ours = json.loads((tmp_path / "a").read_text())["scoring"]
    assert (
        ours["images"] == 12
        and ours["seconds"] == sorted(ours["times"])[1]
        and ours["peak_mb"] > 100
    )
    assert (
        ours["speed_up"] == floor["seconds"] / ours["seconds"]
        and "12 images" in capsys.readouterr().out
    )


def test_a_step_of_the_papers_model_launches_few_operations():
    one, eight = count_operations("catq_plus_R50.yaml", [ONE_PHOTO, EIGHT_PHOTOS])
    assert 2000 < one <= 3500 and eight < 1.2 * one
