"""Data sets laid out as public ones are: read rightly, or stopped with the option for each way."""

import csv
import io
import json
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.reading import Reading
from torchcaps.data.rows import listed_images

pytestmark = pytest.mark.filterwarnings("error")
TEXTS = [f"on day {n} the soup was not at all as we had hoped" for n in range(24)]
MOODS = ["glad", "sad", "mad"] * 8
ROWS = list(zip(TEXTS, MOODS, strict=True))


@pytest.fixture
def make(tmp_path):
    """Writes files by their names: images, arrays and texts of their own, or the given rows."""
    rng = np.random.default_rng(0)

    def write(*names, rows=None):
        for name in names:
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(0, 256, (6, 7, 3), dtype=np.uint8)
            if rows is not None and path.suffix == ".csv":
                with path.open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(rows)
            elif rows is not None:
                path.write_text("".join(f"{row}\n" for row in rows), "utf-8")
            elif path.suffix == ".png":
                Image.fromarray(pixels).save(path)
            elif path.suffix == ".npy":
                np.save(path, pixels)
            else:
                path.write_text(f"A letter that is kept as {name}")
        return tmp_path if rows is None else path

    return write


def read(path, warns=None, like=None, **options):
    if warns is None:
        return read_dataset(path, DataOptions(**options), like=like)
    with pytest.warns(TorchcapsWarning) as caught:
        dataset = read_dataset(path, DataOptions(**options), like=like)
    assert any(warns in str(one.message) for one in caught), [str(one.message) for one in caught]
    return dataset


def labels_of(dataset):
    return [np.array(dataset.labels)[target].tolist() for target in dataset.targets]


def census(dataset):
    """Such as "train a 2, test b 1"."""
    labels = labels_of(dataset)
    counts = Counter(
        (s, labels[index]) for s, members in dataset.splits.items() for index in members
    )
    return ", ".join(f"{split} {label} {count}" for (split, label), count in counts.items())


BOTH = "train a 1, train b 1, test a 1"
TWICE = "train a 2, train b 1"


@pytest.mark.parametrize("suffix", [".png", ".txt", "", ".npy"])
@pytest.mark.parametrize(
    ("folders", "expected", "warning"),
    [
        ("x_train/x_train/a x_train/x_train/b x_test/x_test/a x_pred/x_pred", BOTH, "Ignoring 1"),
        ("zip/set/Training_Set/a zip/set/Training_Set/b zip/set/testset/a", BOTH, None),
        ("train/images/a train/images/b test1/a", BOTH, None),
        ("a b test/a", "train a 1, test a 1", "Ignoring 1"),
        ("train/a train/b train/unsup test/a", BOTH, "unsup"),
        ("train/a train/b test/unknown", "train a 1, train b 1", "unknown"),
        ("x_train/x_train/a x_train/x_train/b x_test/x_test", "train a 1, train b 1", "x_test"),
        ("train/a train/unknown test/unknown", "train a 1, train unknown 1, test unknown 1", None),
        ("a b unlabeled", "train a 1, train b 1", "by its name has no labels"),
        ("train/a train/b test/a test_backup/a", BOTH, "Ignoring 1"),
        ("control test", "train control 1, train test 1", None),
        ("news/a news/b", "train a 1, train b 1", None),
        ("a_part1 a_part2 b", TWICE, None),
        ("shard-0/a shard-0/b shard-1/a", TWICE, None),
        ("train/part1/a train/part2/b test/a", BOTH, None),
        ("train/a train_2/b test/a extra/c", BOTH, "Ignoring 1"),
        ("class_1 class_2", "train class_1 1, train class_2 1", None),
        ("A1 A2 B1 B2", "train A1 1, train A2 1, train B1 1, train B2 1", None),
        ("fig1 fig2 yam", "train fig1 1, train fig2 1, train yam 1", "folders='parts'"),
        ("mask no_mask", "train mask 1, train no_mask 1", None),
    ],
)
def test_folders_that_are_no_class(make, suffix, folders, expected, warning):
    root = make(*(f"{folder}/100{suffix}" for folder in folders.split()))
    assert census(read(root, warning)) == expected


@pytest.mark.parametrize(
    ("folders", "parts"),
    [
        ("cat_1 cat_2 dog_1 dog_2", "train cat 2, train dog 2"),
        ("disc1/a disc1/b disc2/a disc2/b", "train a 2, train b 2"),
        ("set1/a set1/b set2/a", "train a 2, train b 1"),
    ],
)
def test_numbered_folders_can_mean_two_things(make, folders, parts):
    root = make(*(f"{folder}/1.png" for folder in folders.split()))
    with pytest.raises(TorchcapsError, match=r"folders='classes'.*folders='parts'"):
        read(root)
    joined = read(root, folders="parts")
    assert census(joined) == census(read(root, like=joined.reading)) == parts
    assert set(read(root, folders="classes").labels) == {f.split("/")[0] for f in folders.split()}


@pytest.mark.parametrize(
    "folders",
    [
        "images masks",
        "frames Ground_Truth",
        "imagesTr labelsTr",
        "leftImg8bit/train/ulm gtFine/train/ulm",
        "train/img train/gt test/img test/gt",
    ],
)
def test_images_beside_their_masks_are_no_two_classes(make, folders):
    root = make(*(f"{folder}/1.png" for folder in folders.split()))
    with pytest.raises(TorchcapsError, match=r"masks or annotations.*folders='classes'"):
        read(root, task="classify")
    assert len(read(root, folders="classes").labels) == 2


@pytest.mark.parametrize("suffix", [".png", ".txt"])
@pytest.mark.parametrize(
    "names",
    [
        "set1 set2",
        "class1 class2",
        "plant1 plant2 plant3",
        "grade_0 grade_1 grade_2 grade_3 grade_4",
        "0 1 2 3 4 5 6 7 8 9",
        "seg noseg",
        "mask no_mask",
        "truth lie",
        "train bus car",
        "valid invalid",
        "valid invalid expired",
        "iphone11 iphone12 pixel6 pixel7",
        "civic(2012) civic(2016) golf",
        "spare_part_7 tool",
    ],
)
def test_ordinary_classes_bring_no_question_and_no_warning(make, names, suffix):
    root = make(*(f"{name}/{number}{suffix}" for name in names.split() for number in (1, 2)))
    assert Counter(labels_of(read(root))) == dict.fromkeys(names.split(), 2)


@pytest.mark.parametrize("suffix", [".png", ".txt"])
@pytest.mark.parametrize("name", ["test", "pred", "inference"])
def test_a_flat_folder_beside_classes_can_mean_two_things(make, name, suffix):
    root = make(*(f"{folder}/1{suffix}" for folder in ("a", "b", name)))
    with pytest.raises(TorchcapsError, match=r"folders='classes'.*folders='skip'"):
        read(root)
    kept = read(root, folders="classes")
    assert kept.labels == ("a", "b", name)
    skipped = read(root, "by its name has no labels", folders="skip")
    assert census(skipped) == census(read(root, name, skipped.reading)) == "train a 1, train b 1"


def test_a_second_folder_of_a_split_is_left_out(make):
    folders = ("train/a", "train/b", "test/a", "test_hard/a")
    root = make(*(f"{kind}/{one}/1.{kind}" for kind in ("png", "txt") for one in folders))
    assert census(read(root / "png", "test_hard")) == BOTH
    assert census(read(root / "txt", "test_hard")) == BOTH


def test_masks_within_a_class_and_beside_a_table(make):
    root = make("s/a/images/1.png", "s/a/masks/1.png", "s/b/2.png", "s/b/2_mask.png")
    assert read(root / "s", "2 masks").names == ["a/images/1.png", "b/2.png"]
    make(*(f"t/{folder}/{n}.png" for folder in ("images", "masks") for n in "12"))
    for n in "12":
        Image.new("L", (7, 6), int(n)).save(root / f"t/masks/{n}.png")
    make("t/l.csv", rows=[("file", "label"), ("images/1.png", "a"), ("images/2.png", "b")])
    assert read(root / "t").task == "segment"
    assert read(root / "t", task="classify").labels == ("a", "b")


def test_a_split_whose_labels_are_in_a_list(make):
    root = make(
        "train/a/images/1.png", "train/b/images/2.png", "val/images/3.png", "val/images/4.png"
    )
    make("val/boxes.txt", rows=["3.png\tb\t0\t5", "4.png\ta\t1\t4"])
    assert census(read(root)) == "train a 1, train b 1, validation b 1, validation a 1"


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda row: str(tuple(row)),
        lambda row: str(np.array(row)),
        lambda row: str(np.array(row, float)),
        lambda row: str([bool(one) for one in row]),
        lambda row: " ".join(map(str, row)),
        lambda row: ",".join(map(str, row)),
    ],
)
def test_lists_of_zeros_and_ones(make, spell):
    def labels(*vectors):
        rows = zip(TEXTS, map(spell, vectors * 8), strict=True)
        return labels_of(read(make("a.csv", rows=[("text", "labels"), *rows])))[:3]

    assert labels([1, 0, 1], [0, 0, 0], [0, 1, 0]) == [["0", "2"], [], ["1"]]
    assert labels([0, 0, 1], [1, 0, 0], [0, 1, 0]) == ["2", "0", "1"]


def labelled(make, cells, name="label"):
    return make("a.csv", rows=[("text", name), *zip(TEXTS, cells * 24, strict=False)])


def test_other_lists(make):
    assert labels_of(read(labelled(make, ["[0, 1]", "[1]"])))[:2] == [["0", "1"], ["1"]]
    assert labels_of(read(labelled(make, ["['a' 'b']", "{'a'}"])))[:2] == [["a", "b"], ["a"]]


def test_lists_without_quotes_and_a_word_for_no_label(make):
    assert labels_of(read(labelled(make, ["[a, b]", "[b]"])))[:2] == [["a", "b"], ["b"]]
    assert read(labelled(make, ["pos", "neg", "unsup"]), "stands for none").labels == ("neg", "pos")


def test_a_lone_folder_is_a_class_to_a_run_that_had_no_wrapper(make):
    root = make("one/a/ann/1.png", "one/a/bob/2.png", "two/a/1.png", "two/b/2.png")
    assert read(root / "one", like=read(root / "two").reading).labels == ("a",)
    assert read(root / "one", like=Reading(task="classify")).labels == ("a",)
    assert read(root / "one", like=read(root / "one").reading).labels == ("ann", "bob")


def test_tags_between_spaces(make):
    sets = [list(one) for size in (1, 2) for one in combinations(["haze", "road", "water"], size)]
    assert labels_of(read(labelled(make, [" ".join(one) for one in sets])))[:6] == sets
    assert labels_of(read(labelled(make, ["16 3", "5", "7 2"])))[0] == ["3", "16"]
    path = labelled(make, ["blue", "green", "red", "blue green", "blue red"])
    with pytest.raises(TorchcapsError, match=r"label_separator='none'.*label_separator='space'"):
        read(path)
    assert len(read(path, label_separator="space").labels) == 3
    assert len(read(path, label_separator="none").labels) == 5


@pytest.mark.parametrize(
    "names",
    [
        ["very bad", "bad", "neutral", "good", "very good"],
        ["spam", "not spam"],
        [f"{colour} {item}" for colour in ("red", "tan", "blue") for item in ("hat", "cap", "tie")],
    ],
)
def test_names_with_spaces_stay_whole(make, names):
    assert set(read(labelled(make, names)).labels) == set(names)


def test_withheld_labels(make, tmp_path):
    numbers = [(text, number % 3) for number, text in enumerate(TEXTS)]
    make("set/train.csv", rows=[("text", "label"), *numbers[:18], (TEXTS[18], -1)])
    make("set/test.csv", rows=[("text", "label"), *((text, -1) for text in TEXTS[19:])])
    dataset = read(tmp_path / "set", "all of the test split")
    assert census(dataset) == "train 0 6, train 1 6, train 2 6"
    with pytest.raises(TorchcapsError, match=r"missing_label='-1'.*missing_label='none'"):
        read(path := tmp_path / "set/train.csv")
    assert len(read(path, "1 row", missing_label=-1)) == len(read(path, "1 row", dataset.reading))
    assert read(path, missing_label="none").labels == ("-1", "0", "1", "2")
    assert read(labelled(make, ["-1", "0", "1"])).labels == ("-1", "0", "1")
    images = np.zeros((2, 5, 5), np.uint8)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=[0, 1], x_test=images, y_test=[-1, -1])
    assert census(read(tmp_path / "a.npz", "withheld")) == "train 0 1, train 1 1"


@pytest.mark.parametrize("header", [("text", "finding", "finding_type"), ()])
def test_two_candidates_for_the_label(make, header):
    rows = [(text, mood, number % 2 + 1) for number, (text, mood) in enumerate(ROWS)]
    path = make("a.csv", rows=[header, *rows] if header else [row[::-1] for row in rows])
    with pytest.raises(TorchcapsError, match=r"label_column='\w+' or label_column='\w+'"):
        read(path)
    assert labels_of(read(path, label_column=2)) == MOODS


def test_what_only_resembles_a_doubt(make):
    rows = [(*row, ("Up Air", "Jet")[n % 2]) for n, row in enumerate(ROWS)]
    header = ("tweet", "airline_sentiment", "airline")
    assert labels_of(read(make("a.csv", rows=[header, *rows]))) == MOODS
    assert read(labelled(make, ["(0, 5)", "(5, 9)"])).labels == ("(0, 5)", "(5, 9)")
    regions = ["Asia", "North America", "North Asia", "South America"]
    assert list(read(labelled(make, regions, "topics")).labels) == regions


@pytest.mark.parametrize(
    "names", ["sentence1 sentence2", "premise hypothesis", "text text_pair", "#1String #2String"]
)
def test_pairs_of_texts(make, names):
    first, second = names.split()
    rows = [(text * 3, f"was it soup {n}", mood) for n, (text, mood) in enumerate(ROWS)]
    path = make("a.csv", rows=[(first, second, "label"), *rows])
    with pytest.raises(TorchcapsError, match=f"'{first},{second}' joins them.*'{first}' takes"):
        read(path)
    assert read(path, text_column=f"{first},{second}").inputs[0].endswith("\nwas it soup 0")


def test_stray_cells_make_no_column(make):
    rows = [[mood, text, "", ""] for text, mood in ROWS * 10]
    for row, stray in zip(rows[::40], ["bye", "so long", "later"] * 2, strict=True):
        row[2:] = f"and then {row[1]}", stray
    dataset = read(make("a.csv", rows=[("v1", "v2", "", ""), *rows]))
    assert (dataset.inputs, labels_of(dataset)) == (TEXTS * 10, MOODS * 10)


@pytest.mark.parametrize(
    ("name", "marks"),
    [("split", ("train", "dev", "test")), ("Usage", ("Training", "val", "PublicTest"))],
)
def test_a_column_of_splits_beside_texts(make, name, marks):
    cells = [marks[0]] * 18 + [marks[1]] * 3 + [marks[2]] * 3
    path = make("a.csv", rows=[("said", "mood", name), *zip(TEXTS, MOODS, cells, strict=True)])
    dataset = read(path)
    assert [len(members) for members in dataset.splits.values()] == [18, 3, 3]
    assert labels_of(dataset) == MOODS


def test_numbers_first_and_no_header(make):
    numbers = [str(n % 3) for n in range(24)]
    lines = [f"{number} {text}, sadly" for number, text in zip(numbers, TEXTS, strict=True)]
    assert labels_of(read(make("a.txt", rows=lines))) == numbers
    make(*(f"ids/pictures/{100 + n}.png" for n in range(24)))
    dataset = read(make("ids/a.csv", rows=[(100 + n, mood) for n, mood in enumerate(MOODS)]))
    assert (dataset.kind, labels_of(dataset)) == ("image", MOODS)


def test_a_table_in_each_split(make):
    root = make("train/1.png", "train/2.png", "valid/1.png")
    make("train/metadata.csv", rows=[("file_name", "label"), ("1.png", "a"), ("2.png", "b")])
    make("valid/metadata.csv", rows=[("file_name", "label"), ("1.png", "b")])
    dataset = read(root)
    assert census(dataset) == "train a 1, train b 1, validation b 1"
    assert dataset.inputs.files[2] == str(root / "valid" / "1.png")


@pytest.mark.parametrize(
    "names",
    [
        "data/train-00000-of-00002.csv data/train-00001-of-00002.csv data/test-00000-of-00001.csv",
        "train_9.csv train_10.csv test.csv",
        "train.csv train_part2.csv test.csv",
        "train/0.csv train/1.csv test/0.csv",
        "plain_text/train_1.csv plain_text/train_2.csv plain_text/test.csv",
        "trainval_1.csv trainval_2.csv test.csv",
        "train/part-00000-6f1c2d3e-aa-c000.csv train/part-00001-6f1c2d3e-aa-c000.csv test/0.csv",
    ],
)
def test_tables_in_parts(make, tmp_path, names):
    for place, name in enumerate(names.split()):
        make(name, rows=[("text", "label"), *ROWS[8 * place : 8 * place + 8]])
    dataset = read(tmp_path)
    assert (dataset.inputs, len(dataset.splits["test"])) == (TEXTS, 8)


def test_versions_are_no_parts(make, tmp_path):
    make("train_v1.csv", "train_v2.csv", rows=[("text", "label"), *ROWS])
    with pytest.raises(TorchcapsError, match="several tables"):
        read(tmp_path)


def test_listed_images_in_numbered_folders(make):
    root = make("scans_part_1/1.png", "scans_part_1/2.png", "scans_part_2/3.png")
    make("a.csv", rows=[("image_id", "label"), (1, "a"), (2, "b"), (3, "a")])
    assert census(read(root)) == TWICE


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        ("{}_text.txt", "{}_labels.txt"),
        ("{}.txt", "{}.labels"),
        ("{}/seq.in", "{}/label"),
        ("X_{}.csv", "y_{}.csv"),
        ("{}_values.csv", "{}_labels.csv"),
    ],
)
def test_texts_and_labels_in_parallel_files(make, tmp_path, texts, labels):
    def write(name, cells, heading):
        table = [[cell] for cell in (heading, *cells)]
        make(name, rows=table if name.endswith(".csv") else cells)

    for split, rows in (("train", slice(18)), ("test", slice(18, None))):
        write(texts.format(split), TEXTS[rows], "text")
        write(labels.format(split), MOODS[rows], "label")
    dataset = read(tmp_path)
    assert (dataset.inputs, labels_of(dataset), len(dataset.splits["test"])) == (TEXTS, MOODS, 6)
    write(labels.format("test"), MOODS[19:], "label")
    with pytest.raises(TorchcapsError, match=r"has 6 rows, but .* has 5 labels"):
        read(tmp_path)


def test_numbers_in_a_parallel_file_get_their_names(make):
    make("labels.txt", rows=[1, 1, 0])
    make("mapping.txt", rows=["0\tsad", "1\tvery glad"])
    dataset = read(make("texts.txt", rows=[TEXTS[0], "", TEXTS[2]]))
    assert labels_of(dataset) == ["very glad", "very glad", "sad"]


@pytest.mark.parametrize("line", ["{0} {1}", "{1} {0}"])
def test_lists_of_a_path_and_a_label(make, line):
    names = [f"images/my cat {n}.png" for n in range(4)]
    root = make(*names)
    make("train.txt", rows=[line.format(name, n % 2) for n, name in enumerate(names[:3])])
    make("val.txt", rows=[line.format(names[3], 1)])
    assert census(read(root)) == "train 0 2, train 1 1, validation 1 1"


def test_a_readme_among_txt_files_is_no_example(make):
    root = make("a/1.txt", "a/2.txt", "a/README", "b/3.txt")
    assert len(read(root, "a/README")) == 3


def test_arrays_keep_their_channels(tmp_path):
    for label in "ab":
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "1.npy", np.random.default_rng(0).random((9, 9, 5)))
    assert read(tmp_path).inputs.shape == (2, 5, 9, 9)


SMOOTH = np.cumsum(np.random.default_rng(0).integers(0, 9, (6, 1, 1, 8)), axis=3) + np.zeros(
    (6, 3, 8, 8), dtype=int
)
SMOOTH += np.arange(3)[:, None, None] * 60 + np.arange(8)[:, None]


@pytest.mark.parametrize(
    ("header", "row", "channels"),
    [
        (["label", *(f"pixel{n}" for n in range(64))], lambda x, y: [y, *x[2].flat], 1),
        ([*range(64), "digit"], lambda x, y: [*x[2].flat, y], 1),
        (None, lambda x, y: [y, *x[2].flat], 1),
        (None, lambda x, y: [*x[2].flat, y], 1),
        (["emotion", "pixels"], lambda x, y: [y, " ".join(map(str, x[2].flat))], 1),
        (None, lambda x, y: [y, *x.flat], 3),
        (None, lambda x, y: [y, *np.moveaxis(x, 0, 2).flat], 3),
    ],
)
def test_pixels_in_a_table(make, header, row, channels):
    rows = [row(image, number % 2) for number, image in enumerate(SMOOTH)]
    path = make("a.csv", rows=[header, *rows] if header else rows)
    dataset = read(path)
    assert (dataset.kind, labels_of(dataset)) == ("image", ["0", "1"] * 3)
    np.testing.assert_array_equal(dataset.inputs, SMOOTH[:, 3 - channels :])
    images = [image for _, image in listed_images(path, DataOptions(), dataset.reading)]
    np.testing.assert_array_equal(np.moveaxis(images, 3, 1), dataset.inputs)


RECORDS = [{"text": text, "label": mood} for text, mood in ROWS]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "value",
    [
        RECORDS,
        {"version": 1, "data": RECORDS},
        {"columns": ["text", "label"], "data": ROWS},
        {"text": TEXTS, "label": MOODS},
        {"text": dict(enumerate(TEXTS)), "label": dict(enumerate(MOODS))},
        dict(enumerate(RECORDS)),
    ],
)
def test_one_json_value(make, value, indent):
    dataset = read(make("a.json", rows=[json.dumps(value, indent=indent)]))
    assert (dataset.inputs, labels_of(dataset)) == (TEXTS, MOODS)


def test_json_in_one_long_line_and_beyond_its_limit(make, monkeypatch):
    monkeypatch.setattr("torchcaps.data.formats.limits.MAX_ROW_CHARACTERS", 100)
    assert len(read(make("a.json", rows=[json.dumps(RECORDS)]))) == 24
    monkeypatch.setattr("torchcaps.data.formats.limits.MAX_JSON_BYTES", 1000)
    with pytest.raises(TorchcapsError, match="Save it as JSON Lines"):
        read(make("a.json", rows=[json.dumps(RECORDS, indent=1)]))


def test_parquet(tmp_path, monkeypatch):
    pyarrow = pytest.importorskip("pyarrow")
    write = pytest.importorskip("pyarrow.parquet").write_table
    write(pyarrow.table({"text": TEXTS, "label": MOODS}), path := tmp_path / "a.parquet")
    assert (read(path).inputs, labels_of(read(path))) == (TEXTS, MOODS)

    Image.fromarray(SMOOTH[0, 0].astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
    notes = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}}}
    columns = {"image": [{"bytes": buffer.getvalue(), "path": None}] * 3, "label": [1, 0, -1]}
    write(pyarrow.table(columns, metadata={"huggingface": json.dumps(notes)}), path)
    dataset = read(path, "1 row without a label")
    assert labels_of(dataset) == ["dog", "cat"]
    np.testing.assert_array_equal(dataset.inputs[1], SMOOTH[0, :1])
    assert [one for _, one in listed_images(path, DataOptions(), Reading())] == [
        buffer.getvalue()
    ] * 3

    monkeypatch.setattr("torchcaps.data.formats.limits.MAX_CELLS", 5)
    with pytest.raises(TorchcapsError, match=r"limit of .* 5 values"):
        read(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(TorchcapsError, match="cannot be read as Parquet"):
        read(path)


def test_flat_splits_beside_their_annotations(make):
    root = make(*(f"{split}{end}/1.png" for split in ("train", "val") for end in ("", "annot")))
    with pytest.raises(TorchcapsError, match="have no labels"):
        read(root)


@pytest.mark.parametrize("suffix", [".png", ".txt"])
def test_the_set_again_among_its_classes(make, suffix):
    root = make(*(f"{folder}/1{suffix}" for folder in ("a", "b", "set/a", "set/b")))
    with pytest.raises(TorchcapsError, match=r"folders='classes'.*folders='skip'"):
        read(root)
    assert census(read(root, "set/a/1", folders="skip")) == "train a 1, train b 1"
    assert read(root, folders="classes").labels == ("a", "b", "set")


@pytest.mark.parametrize("suffix", [".png", ".txt"])
def test_splits_within_each_class(make, suffix):
    root = make(*(f"{folder}/1{suffix}" for folder in ("a/train", "a/Test", "b/train")))
    assert census(read(root)) == BOTH
    pooled = read(root, folders="classes")
    assert census(pooled) == TWICE


@pytest.mark.parametrize("name", ["meta/test.txt", "train_test_split.txt"])
def test_lists_of_splits_beside_classes_are_named(make, name):
    root = make("images/a/1.png", "images/a/2.png", "images/b/3.png", name)
    assert census(read(root, "Ignoring the splits in")) == TWICE


def test_columns_of_plus_and_minus_one(make):
    def labels(*rows):
        rows = [(text, *row) for text, row in zip(TEXTS, rows * 8, strict=True)]
        path = make("a.csv", rows=[("text", "bald", "young"), *rows])
        return labels_of(read(path, label_column="bald,young"))[:3]

    assert labels((1, -1), (1, 1), (-1, -1)) == [["bald"], ["bald", "young"], []]
    with pytest.raises(TorchcapsError, match="'-1' in the column 'bald'"):
        labels((1, -1), (0, 1), (-1, 0))
    with pytest.raises(TorchcapsError, match="'-1' in the column 'bald'"):
        labels((-1, -1), (-1, -1), (-1, -1))


def test_a_row_for_each_box_of_an_image(make):
    make("1.png", "2.png")
    rows = [("filename", "class"), ("1.png", "a"), ("1.png", "b"), ("2.png", "a")]
    assert len(read(make("a.csv", rows=rows), "name the same image: 1.png.")) == 3


def test_a_missing_part_is_noticed(make, tmp_path):
    make("train-0-of-3.csv", "train-2-of-3.csv", rows=[("text", "label"), *ROWS])
    assert len(read(tmp_path, "only 2 of the 3 parts")) == 48


def test_a_sample_submission_is_no_data(make):
    root = make("train/cat.png", "train/dog.png", "test/1.png")
    make("sampleSubmission.csv", rows=[("id", "label"), (1, 0)])
    with pytest.raises(TorchcapsError, match="have no labels"):
        read(root)
    make("labels.csv", rows=[("id", "breed"), ("cat", "a"), ("dog", "b")])
    assert census(read(root)) == "train a 1, train b 1"


def test_labels_beside_a_table_that_has_none(make, tmp_path):
    shops = [(n, text, ("Ulm", "Jena")[n % 2]) for n, text in enumerate(TEXTS)]
    path = make("train.csv", rows=[("id", "text", "shop"), *shops])
    make("train_labels.csv", rows=[("id", "mood"), *enumerate(MOODS)])
    dataset = read(tmp_path)
    assert labels_of(dataset) == labels_of(read(path, like=dataset.reading)) == MOODS
    assert read(path, label_column="shop").labels == ("Jena", "Ulm")
    make("train_labels.csv", rows=[("id", "name"), (0, "Jena"), (1, "Ulm")])
    assert read(path).labels == ("Jena", "Ulm")


def test_a_label_column_that_is_named_as_an_index(make):
    assert read(labelled(make, [1, 2, 3], "Class Index")).labels == ("1", "2", "3")


def test_parse_trees_are_not_offered_as_the_text(make):
    header = ("sentence1", "sentence2", "sentence1_parse", "sentence2_parse", "label")
    rows = [(text, text, f"(S {text * 3})", f"(S {text * 3})", mood) for text, mood in ROWS]
    with pytest.raises(TorchcapsError, match="'sentence1,sentence2' joins them"):
        read(make("a.csv", rows=[header, *rows]))


@pytest.mark.parametrize("mark", ";,|")
def test_splits_in_txt_files_with_other_delimiters(make, tmp_path, mark):
    make("train.txt", rows=map(mark.join, ROWS[:18]))
    make("test.txt", rows=map(mark.join, ROWS[18:]))
    dataset = read(tmp_path)
    assert (dataset.inputs, labels_of(dataset), len(dataset.splits["test"])) == (TEXTS, MOODS, 6)


@pytest.mark.parametrize("rows", [RECORDS, ROWS])
def test_one_json_value_with_a_list_for_each_split(make, rows):
    dataset = read(make("a.json", rows=[json.dumps({"train": rows[:18], "test": rows[18:]})]))
    assert (dataset.inputs, labels_of(dataset), len(dataset.splits["test"])) == (TEXTS, MOODS, 6)


def test_commas_do_not_part_texts_from_their_file_of_labels(make):
    make("train.labels", rows=MOODS)
    dataset = read(make("train.txt", rows=[f"well,{text}" for text in TEXTS]))
    assert labels_of(dataset) == MOODS


@pytest.mark.parametrize("names", ["color grayscale segmented", "Augmented_Set Original_Set"])
def test_versions_of_one_set_can_mean_two_things(make, names):
    root = make(*(f"{name}/{label}/1.png" for name in names.split() for label in "ab"))
    with pytest.raises(TorchcapsError, match=r"folders='classes'.*as DATA"):
        read(root)
    assert list(read(root, folders="classes").labels) == names.split()


def test_classes_that_all_hold_the_same_folders(make):
    root = make(*(f"{patient}/{label}/1.png" for patient in (8863, 9022) for label in "01"))
    with pytest.raises(TorchcapsError, match="or the folders 0, 1 that each of them holds"):
        read(root)
    assert read(root, folders="classes").labels == ("8863", "9022")
    assert census(read(root, folders="parts")) == "train 0 2, train 1 2"


def test_numbered_folders_within_named_classes_bring_no_warning(make):
    root = make(*(f"{label}/p{patient}/1.png" for label in "ab" for patient in (1, 2)))
    assert read(root).labels == ("a", "b")


def test_lists_of_scores_are_no_labels(make):
    path = labelled(make, ["[0.9, 0.1]", "[0.5, 0.5]"])
    with pytest.raises(TorchcapsError, match=r"score for each class.*label_separator=','"):
        read(path)
    assert read(path, label_separator=",").labels == ("0.1", "0.5", "0.9")
