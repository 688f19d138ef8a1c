import numpy as np
import pytest
from PIL import Image

from ftrain import FtrainError, datasets

MASKS = np.random.RandomState(0).randint(0, 3, (6, 4, 6)).astype(np.uint8)


def write(root, images, masks, ending=".png", mode="L"):
    """Each image is its mask, 100 times as bright."""
    for folder in (images, masks):
        (root / folder).mkdir(parents=True)
    for number, mask in enumerate(MASKS):
        Image.fromarray(mask * 100).save(root / images / f"a{number}.png")
        saved = Image.fromarray(mask).convert(mode)
        if mode == "P":
            saved.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
        saved.save(root / masks / f"a{number}{ending}")
    return root


@pytest.mark.parametrize(
    ("images", "masks", "ending", "mode"),
    [
        ("{}/images", "{}/masks", ".png", "L"),
        ("set/Images/{}", "set/Annotations/{}", "_mask.png", "P"),
        ("{}", "{}_labels", "_L.bmp", "RGB"),
    ],
)
def test_each_image_gets_its_mask(tmp_path, images, masks, ending, mode):
    for part in ("train", "test"):
        write(tmp_path, images.format(part), masks.format(part), ending, mode)
    found = datasets.load(tmp_path)
    assert (found.target_shape, found.own_split, found.notes) == ((4, 6), True, ())
    np.testing.assert_array_equal(found.test.y.reshape(MASKS.shape), MASKS)
    np.testing.assert_array_equal(found.test.x[:, 0], MASKS * 100)


def test_masks_are_scaled_without_mixing_classes(tmp_path):
    wanted = MASKS.repeat(2, 1).repeat(2, 2).reshape(6, -1)
    for part in ("train", "test"):
        write(tmp_path, f"{part}/images", f"{part}/masks")
    for source in (tmp_path, ((MASKS * 100, MASKS),) * 2):
        found = datasets.load(source, image_size=(8, 12))
        np.testing.assert_array_equal(found.train.y, wanted)


def test_a_mask_may_be_a_class(tmp_path):
    assert datasets.load(write(tmp_path, "no_mask", "mask")).classes == ("mask", "no_mask")


def test_a_missing_coloured_or_lossy_mask_is_named(tmp_path):
    first = write(tmp_path, "images", "masks") / "masks" / "a0.png"
    Image.new("RGB", (6, 4), "red").save(first)
    with pytest.raises(FtrainError, match=r"a0\.png: a mask holds class numbers, not colours"):
        datasets.load(tmp_path)
    first.unlink()
    with pytest.raises(FtrainError, match=r"images/a0\.png has no mask"):
        datasets.load(tmp_path)
    Image.fromarray(MASKS[0]).save(first.with_suffix(".jpg"))
    with pytest.raises(FtrainError, match="save masks as PNG"):
        datasets.load(tmp_path)
