import numpy as np
import pytest

from psg_blip import PsgError
from psg_blip.modeling.base.word_vectors import word_vectors

FILE = "tree 3 0\nTraffic 9 9\ntraffic 2 0\nat name@domain.com 5 5\nlight 0 2\nat 0 1\n"


@pytest.mark.parametrize(
    "text", [FILE, "\ufeff6 2\r\n\r\n" + FILE.replace(" ", "\t").replace("\n", "\r\n")]
)
def test_a_name_is_the_mean_of_its_words(tmp_path, text):
    (path := tmp_path / "glove.txt").write_bytes(text.encode())
    vectors = word_vectors(["tree-merged", "Traffic_light", "looking at"], str(path))
    assert vectors == pytest.approx(np.array([[1, 0], [0.5**0.5] * 2, [0, 1]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat 1 2\n", "no vector for 'dog'"),
        ("cat 1 2\ndog 1 2 3", "line 2.*not as long"),
        ("dog 1,5 2,5", "line 1"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (path := tmp_path / "glove.txt").write_text(text)
    with pytest.raises(PsgError, match=f"glove.txt.*{message}"):
        word_vectors(["cat", "dog"], str(path))
    with pytest.raises(PsgError, match="no word vectors at"):
        word_vectors(["cat"], str(tmp_path / "absent.txt"))


def test_the_encoder_puts_like_names_together_whatever_their_batch():
    source = "sentence-transformers/all-MiniLM-L6-v2"
    vectors = word_vectors(["horse", "pony", "traffic light", "stop light"], source)
    assert (vectors @ vectors.T - np.eye(4)).argmax(1).tolist() == [1, 0, 3, 2]
    assert word_vectors(["horse"], source)[0] == pytest.approx(vectors[0], abs=1e-5)
