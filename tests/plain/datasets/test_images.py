import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ftrain import FtrainError, datasets
from ftrain.datasets.pixels import Picture

PIXELS = np.random.RandomState(0).randint(0, 256, (6, 8, 3)).astype(np.uint8)


def read_image(path, shape):
    return Picture(path).pixels(shape)


def class_folders(root, pixels=PIXELS, classes=("cat", "dog"), count=5):
    for name in classes:
        (root / name).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def test_untidy_folders_are_read(tmp_path):
    class_folders(tmp_path, classes=("10", "9"))
    Image.fromarray(PIXELS).resize((31, 17)).save(tmp_path / "9" / "large.JPG")
    Image.fromarray(PIXELS).convert("P").save(tmp_path / "9" / "palette.PNG")
    for stray in ("README.txt", "9/Thumbs.db", "9/._0.png", ".DS_Store"):
        (tmp_path / stray).write_text("not an image")
    found = datasets.load(tmp_path)
    assert (found.shape, found.classes) == ((3, 6, 8), ("9", "10"))
    assert (len(found.train), len(found.test)) == (10, 2)
    assert "1 images were scaled" in found.notes[0]


def test_grey_images_have_one_channel(tmp_path):
    found = datasets.load(class_folders(tmp_path, PIXELS[:, :, 0]))
    np.testing.assert_array_equal(found.train.x[0], PIXELS[None, :, :, 0])


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_train_and_test_folders_are_kept_apart(tmp_path, archive):
    source = tmp_path / "set"
    class_folders(source / "pets" / "Train")
    class_folders(source / "pets" / "test", classes=["dog"], count=3)
    found = datasets.load(shutil.make_archive(source, archive, source) if archive else source)
    assert (len(found.train), found.test.y.tolist()) == (10, [1, 1, 1])


def test_rotation_alpha_and_deep_grey_are_undone(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "turned.png", exif=exif)
    clear = np.dstack([PIXELS, np.full((6, 8), 255, np.uint8)])
    clear[0, 0, 3] = 0
    Image.fromarray(clear).save(tmp_path / "clear.png")
    Image.fromarray(PIXELS[:, :, 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    wanted = PIXELS.transpose(2, 0, 1).copy()
    np.testing.assert_array_equal(read_image(tmp_path / "turned.png", (3, 6, 8)), wanted)
    np.testing.assert_array_equal(read_image(tmp_path / "deep.png", (1, 6, 8)) / 257, wanted[:1])
    wanted[:, 0, 0] = 255
    np.testing.assert_array_equal(read_image(tmp_path / "clear.png", (3, 6, 8)), wanted)


@pytest.mark.parametrize("keep", [0, 100])
def test_a_corrupt_image_is_named(tmp_path, keep):
    path = class_folders(tmp_path) / "dog" / "3.png"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(FtrainError, match=r"dog/3\.png: it (is damaged|cannot be read)"):
        datasets.load(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ("training_set", "test_set", "validation_set"),
        ("seg_train/seg_train", "seg_test/seg_test", "Valid"),
        ("TrainData", "Testing", "val2017"),
    ],
)
def test_folders_named_after_parts_are_no_classes(tmp_path, names):
    for count, name in enumerate(names, 1):
        class_folders(tmp_path / name, count=count)
    found = datasets.load(tmp_path)
    assert found.classes == ("cat", "dog")
    assert (len(found.train), len(found.test), len(found.validation)) == (2, 4, 6)


def test_parts_without_classes_are_refused_but_a_train_is_a_class(tmp_path):
    assert datasets.load(class_folders(tmp_path / "a", classes=("car", "train"))).outputs == 2
    with pytest.raises(FtrainError, match="which are no classes"):
        datasets.load(class_folders(tmp_path / "b", classes=("test", "train")))


def test_16_bit_colour_keeps_its_low_byte(tmp_path):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    deep = PIXELS.astype(np.uint16) * 16 + 3
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in deep)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    found = read_image(b"\x89PNG\r\n\x1a\n" + header + body, (3, 6, 8))
    np.testing.assert_array_equal(found, deep.transpose(2, 0, 1))
