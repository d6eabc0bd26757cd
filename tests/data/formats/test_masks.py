"""A mask means what its maker meant."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image, ImageFilter

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions
from torchcaps.data.scans.mask_coding import MaskCoding
from torchcaps.data.scans.masks import Pair, read_pairs

pytestmark = pytest.mark.filterwarnings("error::torchcaps.TorchcapsWarning")
BLACK, RED, GREEN, YELLOW, WHITE = (0, 0, 0), (255, 0, 0), (0, 255, 0), (255, 255, 0), (255,) * 3


def scene(seed, classes=2, side=64):
    """A disc of each class, side by side."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((side, side)) / side
    found = np.zeros((side, side), np.uint8)
    for number, (top, left) in enumerate([(0.3, 0.3), (0.7, 0.6), (0.25, 0.75)][: classes - 1], 1):
        found[np.hypot(y - top, x - left) < rng.uniform(0.14, 0.2)] = number
    return found


def painted(classes, values):
    return Image.fromarray(np.array(values, np.uint8)[classes])


def cells(values):
    """A square for each value, on a grid."""
    found = np.zeros((100, 100), np.uint16)
    for place, value in enumerate(values):
        row, column = divmod(place, 20)
        found[5 * row + 1 : 5 * row + 4, 5 * column + 1 : 5 * column + 4] = value
    return found


@pytest.fixture
def read(tmp_path):
    def read(masks, suffix="png", coding=None, names=None, **options):
        pairs = []
        for number, mask in enumerate(masks):
            mask = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
            mask.save(path := tmp_path / f"{number}.{suffix}")
            pairs.append(Pair("train", str(number), np.zeros(mask.size[::-1]), path))
        data = read_pairs(pairs, "image", "", DataOptions(**options), coding, names)
        stored = MaskCoding(**json.loads(json.dumps(asdict(data.reading.mask_coding))))
        again = read_pairs(pairs, "image", "", DataOptions(), stored)
        assert again.fingerprint == data.fingerprint
        return list(data.labels), np.stack([data.masks[n] for n in range(len(masks))]), stored

    return read


def own_palette(classes, values):
    return painted(classes, values).convert("P", palette=Image.Palette.ADAPTIVE)


def indexed(classes, values):
    (image := Image.fromarray(classes)).putpalette(np.ravel(values).tolist())
    return image


def test_palettes_that_differ_by_file_go_by_colour(read):
    truth = [scene(0, 3), scene(1, 3) % 2, scene(2, 3) // 2 * 2, scene(3, 1)]
    labels, found, _ = read([own_palette(one, [BLACK, GREEN, RED]) for one in truth])
    assert (labels, found.tolist()) == (["#000000", "#00ff00", "#ff0000"], np.array(truth).tolist())
    labels, found, _ = read([own_palette(one, [BLACK, (99, 99, 99), WHITE]) for one in truth])
    assert (labels, found.tolist()) == (["0", "99", "255"], np.array(truth).tolist())


def test_one_palette_goes_by_index_and_later_ones_by_its_colours(read):
    truth, colours = scene(0, 3), [BLACK, RED, GREEN]
    labels, _, coding = read([indexed(truth, colours), indexed(truth % 2, colours[:2])])
    assert labels == ["0", "1", "2"]
    assert (read([indexed(2 - truth, colours[::-1])], coding=coding)[1] == truth).all()


def test_palettes_beside_colours(read):
    truth, colours = scene(0, 3), [BLACK, GREEN, RED]
    assert (read([painted(truth, colours), indexed(truth, colours)])[1] == truth).all()


BLURS = {
    "supersampled": lambda draw: draw(256).reduce(4),
    "halved": lambda draw: draw(128).reduce(2),
    "enlarged": lambda draw: draw(32).resize((64, 64), Image.Resampling.BILINEAR),
    "lanczos": lambda draw: draw(200).resize((64, 64), Image.Resampling.LANCZOS),
    "feathered": lambda draw: draw(64).filter(ImageFilter.GaussianBlur(1)),
    "jpg": lambda draw: draw(256),
}


GREYS = [[0, 255], [0, 100], [0, 128, 255], [0, 85, 170, 255]]
COLOURS = [[BLACK, RED], [WHITE, RED], [BLACK, GREEN, RED, YELLOW]]


@pytest.mark.parametrize(
    ("blur", "values"),
    [(blur, one) for blur in BLURS for one in GREYS + COLOURS[: 1 if blur == "jpg" else None]],
    ids=str,
)
def test_blur_adds_and_loses_no_class(read, blur, values):
    def mask(seed):
        return BLURS[blur](lambda side: painted(scene(seed, len(values), side), values))

    with pytest.warns(TorchcapsWarning, match="blurred"):
        labels, found, _ = read([*map(mask, range(4))], "jpg" if blur == "jpg" else "png")
    assert len(labels) == len(values)
    truth = np.stack([scene(seed, len(values), found.shape[1]) for seed in range(4)])
    for number in range(len(values)):
        ours, true = found == number, truth == number
        assert 2 * (ours & true).sum() / (ours.sum() + true.sum()) > 0.92


@pytest.mark.parametrize("values", [[0, 1, 2, 3], [0, 20, 255], [BLACK, GREEN, RED, YELLOW]])
def test_blurred_classes_that_are_too_alike_or_too_small_are_refused(read, values):
    with pytest.raises(TorchcapsError, match=r"cannot be told apart.*as PNG"):
        read([painted(scene(n, len(values)), values) for n in range(3)], "jpg")


def test_colours_that_jpeg_has_mixed_are_refused(read):
    with pytest.raises(TorchcapsError, match="cannot be told apart"):
        read([painted(scene(n, 4, 256), COLOURS[2]) for n in range(4)], "jpg")


def test_a_new_class_does_not_pass_for_blur(read):
    coding = read([painted(scene(0), [0, 255])])[2]
    assert (read([painted(scene(0), [0, 255])], "jpg", coding)[1] == scene(0)).all()
    with pytest.raises(TorchcapsError, match="never saw"):
        read([painted(scene(0, 3), [0, 255, 128])], "jpg", coding)


def test_thin_classes_are_no_blur(read):
    lines, layers = np.zeros((2, 20, 20), np.uint8)
    lines[3], lines[8], lines[13] = 1, 2, 3
    layers[8], layers[9], layers[10:] = 1, 2, 3
    assert (read([painted(lines, [0, 85, 170, 255])])[1] == lines).all()
    assert (read([layers])[1] == layers).all()


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([WHITE, RED], ["#ffffff", "#ff0000"]),
        ([WHITE, BLACK, RED], ["#ffffff", "#000000", "#ff0000"]),
        ([255, 0], ["255", "0"]),
        ([2, 1, 3], ["2", "1", "3"]),
    ],
)
def test_the_background_lies_around_the_objects(read, values, labels):
    truth = scene(0, len(values))
    found = read([painted(truth, values)])
    assert (found[0], found[1].tolist()) == (labels, [truth.tolist()])


def test_zero_or_a_name_settles_the_background(read):
    assert read([painted(scene(0), [1, 0])])[0] == ["0", "1"]
    assert read([255 * (np.indices((20, 20))[0] > 2).astype(np.uint8)])[0] == ["0", "255"]
    assert read([scene(0)], names={0: "ice", 1: "background"})[0] == ["background", "ice"]


@pytest.mark.parametrize("classes", [2, 4])
def test_255_beside_indices_is_void(read, classes):
    (mask := scene(0, classes))[:2] = 255
    labels, found, _ = read([mask])
    assert (len(labels), found.tolist()) == (classes, [mask.astype(np.int8).tolist()])
    assert read([mask], missing_label="none")[0][-1] == "255"


def test_a_colour_may_be_named_as_void(read):
    labels, found, _ = read([painted(scene(0, 3), [BLACK, RED, GREEN])], missing_label="#00FF00")
    assert (labels, (found == -1).sum()) == (["#000000", "#ff0000"], (scene(0, 3) == 2).sum())


@pytest.mark.parametrize(
    "numbers",
    [
        [range(1, count) for count in (2, 3, 5, 8)],
        [range(1, count) for count in (100, 256, 300, 390)],
        [range(start, start + 80) for start in (1000, 2000, 3000)],
    ],
)
def test_a_number_for_each_object_is_one_class(read, numbers):
    masks = [*map(cells, numbers)]
    with pytest.warns(TorchcapsWarning, match="each object a number"):
        labels, found, _ = read(masks)
    assert (labels, found.tolist()) == (["0", "1"], (np.array(masks) > 0).tolist())


def test_objects_or_classes_is_a_question(read):
    masks = [cells(range(1, 13))] * 3
    with pytest.raises(TorchcapsError, match=r"mask_values='classes'.*mask_values='objects'"):
        read(masks)
    assert len(read(masks, mask_values="classes")[0]) == 13
    assert len(read(masks, mask_values="objects")[0]) == 2
    assert len(read(masks, names={n: f"tooth {n}" for n in range(13)})[0]) == 13


def test_organs_of_their_own_sizes_are_classes(read):
    rows = np.repeat(np.arange(11, dtype=np.uint8), [20, *range(1, 30, 3)])
    assert len(read([np.tile(rows, (width, 1)).T.copy() for width in (99, 99, 99)])[0]) == 11


@pytest.mark.parametrize(("classes", "slope"), [(2, 1.00002), (2, 0.99998), (4, 1.004)])
def test_values_that_a_slope_left_a_little_off_are_whole(classes, slope):
    truth = np.stack([scene(0, classes)] * 3)
    data = read_pairs([Pair("train", "a", truth, truth * slope)], "volume", "", DataOptions())
    assert (data.labels[-1], data.masks[0].tolist()) == (str(classes - 1), truth.tolist())


def test_a_coding_without_the_later_fields_reads_as_it_did(read):
    def coding(values, palette=None):
        labels = [*map(str, values)]
        return MaskCoding(values=values, void=-1, labels=labels, colours=False, palette=palette)

    truth = scene(0, 3)
    turned = indexed(2 - truth, [GREEN, RED, BLACK])
    assert (read([turned], coding=coding([0, 1, 2], [*BLACK, *RED, *GREEN]))[1] == 2 - truth).all()
    assert (read([painted(truth, [0, 1, 255])], coding=coding([0, 1, 255]))[1] == truth).all()
    assert (read([painted(scene(0), [0, 255])], "jpg", coding([0, 255]))[1] == scene(0)).all()
