import numpy as np
import PIL.Image
import PIL.ImageCms
import pytest
import tifffile

from psg_blip import PsgError, read_graphs
from psg_blip.data.photos import as_photo, read_photo
from tests.helpers import psg_blip

PIXELS = np.kron(np.random.default_rng(0).integers(256, size=(2, 3, 3)), np.ones((16, 16, 1)))
PIXELS = PIXELS.astype(np.uint8)


def both_ways(path):
    by_path = read_photo(path)
    by_image = as_photo(PIL.Image.open(path))
    assert np.array_equal(by_path, by_image)
    return by_path.astype(int)


def turned_by(orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    return exif.tobytes()


@pytest.mark.parametrize(("name", "header"), [("a.jpg", b"Exif\0\0"), ("a.avif", b"")])
def test_a_photo_on_its_side_is_upright(tmp_path, name, header):
    stored = PIL.Image.fromarray(np.rot90(PIXELS))
    stored.save(tmp_path / name, exif=header + turned_by(6), quality=99, subsampling="4:4:4")
    assert np.abs(both_ways(tmp_path / name) - PIXELS).mean() < 4


def test_half_transparency_is_dropped(tmp_path):
    rgba = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 128, np.uint8)])
    tifffile.imwrite(tmp_path / "a.tif", rgba, photometric="rgb", extrasamples=["unassalpha"])
    assert np.array_equal(both_ways(tmp_path / "a.tif"), PIXELS)


def test_a_colour_profile_is_applied(tmp_path):
    """This profile says that the first channel is blue, and the third is red."""
    profile = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    PIL.Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=profile)
    assert np.abs(both_ways(tmp_path / "a.png") - PIXELS[..., ::-1]).max() <= 2


def test_pixels_of_no_known_range_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((4, 4), np.float32))
    with pytest.raises(PsgError, match="a.tif has 32 bits a pixel"):
        read_photo(tmp_path / "a.tif")


def test_links_are_followed_once_and_whatever_is_left_out_is_named(trained, tmp_path, capsys):
    folder = tmp_path / "in"
    photo = PIL.Image.fromarray(PIXELS)
    for path in (folder / "a.png", tmp_path / "album/b.png", folder / ".hidden/c.png"):
        path.parent.mkdir(exist_ok=True)
        photo.save(path)
    for name, target in (("one", "album"), ("two", "album"), ("loop", "in")):
        (folder / name).symlink_to(tmp_path / target)
    photo.save(folder / "pages.tif", save_all=True, append_images=[photo, photo])
    (folder / "phone.HEIF").write_bytes(b"\0\0\0\x18ftypheic")
    (folder / "clip.mov").touch()

    weights = trained / "model_final.pth"
    with pytest.raises(SystemExit, match="2 of 4 photos"):
        psg_blip("predict", folder, "--weights", weights, "--output", tmp_path / "out")
    names = [entry.file_name for entry in read_graphs(tmp_path / "out/graphs.jsonl")]
    assert names == [str(folder / name) for name in ("a.png", "one/b.png", "pages.tif")]
    said = "".join(capsys.readouterr())
    assert all(text in said for text in (".hidden", "clip.mov", "has 3 pages", "HEIF: convert"))
