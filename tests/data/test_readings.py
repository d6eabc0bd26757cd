"""Layouts with masks, sounds and numbers: their reading, its flags, its manifest and renaming."""

import csv
import json
import shlex
import shutil
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import wavfile

from torchcaps.cli import main
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.groups import group_numbers
from torchcaps.data.inputs import gather
from torchcaps.data.questions import Question

pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
BIRDS = ("jay", "owl", "tit")
CASES = {}


class Disk:
    """Writes files below a folder. Each has content of its own."""

    def __init__(self, root):
        self.root = root

    def path(self, name):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def array(self, name, values):
        if ".nii" in name:
            nibabel = pytest.importorskip("nibabel")
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), self.path(name))
        else:
            Image.fromarray(values).save(self.path(name), optimize=False)

    def noise(self, *names):
        for name in names:
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            if name.endswith(".wav"):
                wavfile.write(self.path(name), 1000, rng.integers(-999, 999, 300, np.int16))
            else:
                self.array(name, rng.integers(0, 256, self.shape(name), np.uint8))

    def mask(self, name, *values):
        mask = np.zeros(self.shape(name), np.uint8)
        for place, value in enumerate(values):
            mask[4 * place + 1 : 4 * place + 4, 3:12] = value
        self.array(name, mask)

    def shape(self, name):
        return (16, 16, 16) if ".nii" in name else (16, 16)

    def table(self, name, header, rows):
        with self.path(name).open("w", newline="") as file:
            csv.writer(file).writerows([header.split(), *rows])

    def lines(self, name, lines):
        self.path(name).write_text("".join(f"{line}\n" for line in lines))


@dataclass
class Expected:
    """`classes` are counts by name. With an `answer`, the data asks, and that option settles it."""

    kind: str
    task: str
    splits: dict
    classes: dict = field(default_factory=dict)
    groups: int | None = None
    channels: int | None = None
    data: str = ""
    answer: dict | None = None
    options: dict = field(default_factory=dict)


def case(write):
    CASES[write.__name__] = write
    return write


def masked(count, kind="image", values=("0", "255"), **others):
    splits = count if isinstance(count, dict) else {"train": count}
    return Expected(kind, "segment", splits, dict.fromkeys(values, sum(splits.values())), **others)


def birds(count, kind="image", **others):
    splits = count if isinstance(count, dict) else {"train": count}
    return Expected(
        kind, "classify", splits, dict.fromkeys(BIRDS, sum(splits.values()) // 3), **others
    )


@case
def two_folders_of_masks(disk):
    for split, numbers in (("training", range(21, 27)), ("test", range(1, 4))):
        for n in numbers:
            disk.noise(f"{split}/images/{n:02}_{split}.tif")
            disk.mask(f"{split}/1st_manual/{n:02}_manual1.gif", 255)
            disk.mask(f"{split}/mask/{n:02}_{split}_mask.gif", 90, 90, 90)
    return masked({"train": 6, "test": 3}, answer={"masks": "1st_manual"})


@case
def masks_with_a_long_ending(disk):
    for n in range(6):
        disk.noise(f"Moles_Task1-2_Training_Input/M_{n:05}.jpg")
        disk.mask(f"Moles_Task1_Training_GroundTruth/M_{n:05}_segmentation.png", 255)
    return masked(6)


@case
def a_flat_split_beside_its_masks(disk):
    for name in (f"{car}_{view:02}" for car in ("0c1f", "9b7e") for view in (1, 2, 3)):
        disk.noise(f"train/{name}.jpg", f"test/x{name}.jpg")
        disk.mask(f"train_masks/{name}_mask.gif", 255)
    return masked(6)


@case
def masks_that_end_in_a_letter(disk):
    for n in range(6):
        disk.noise(f"images/06R0_f{n:03}.png")
        disk.mask(f"labels/06R0_f{n:03}_L.png", 1, 2)
    return masked(6, values="012")


@case
def folders_that_say_nothing(disk):
    for name in ("ann", "bo", "cy", "di"):
        disk.noise(f"one/{name}.png")
        disk.mask(f"two/{name}.png", 255)
    return masked(4)


@case
def a_folder_of_modalities_for_each_patient(disk):
    for name in (f"Head_{n:03}" for n in range(4)):
        disk.noise(*(f"{name}/{name}_{one}.nii.gz" for one in ("flair", "t1", "t1ce")))
        disk.mask(f"{name}/{name}_seg.nii.gz", 1, 4)
    return masked(4, "volume", "014", channels=3)


@case
def the_same_two_names_in_each_case(disk):
    for n in range(7):
        disk.noise(f"case_{n:05}/imaging.nii")
        disk.mask(f"case_{n:05}/segmentation.nii", 1)
    return masked(7, "volume", "01", channels=1)


@case
def scans_and_masks_in_one_folder(disk):
    for n in range(4):
        disk.noise(f"volume-{n}.nii")
        disk.mask(f"segmentation-{n}.nii", 1)
    return masked(4, "volume", "01")


@case
def a_folder_of_slices_for_each_patient(disk):
    for name in (f"HOSP_{'XY'[n % 2]}_{700 + 9 * n}" for n in range(6)):
        for n in (1, 2):
            disk.noise(f"{name}/{name}_{n}.tif")
            disk.mask(f"{name}/{name}_{n}_mask.tif", 255)
    return masked(12, groups=6)


@case
def a_second_mask_of_one_picture(disk):
    for n in range(5):
        disk.noise(f"scans/lump ({n}).png")
        disk.mask(f"scans/lump ({n})_mask.png", 1)
    disk.mask("scans/lump (3)_mask_1.png", 0, 2)
    return Expected("image", "segment", {"train": 5}, {"0": 5, "1": 5, "2": 1})


def nnunet(disk, suffix, channels, labels, *values):
    for n in range(4):
        disk.noise(*(f"imagesTr/gut_{n:03}_{one:04}{suffix}" for one in range(channels)))
        disk.mask(f"labelsTr/gut_{n:03}{suffix}", *values)
    disk.noise(*(f"imagesTs/gut_009_{one:04}{suffix}" for one in range(channels)))
    disk.lines("dataset.json", [json.dumps({"labels": {"background": 0, **labels}})])


@case
def a_value_to_ignore(disk):
    nnunet(disk, ".png", 1, {"wall": 1, "ignore": 2}, 1, 2)
    return masked(4, values=("background", "wall"), channels=1)


@case
def a_file_for_each_channel(disk):
    nnunet(disk, ".nii.gz", 2, {"wall": 1}, 1)
    return masked(4, "volume", ("background", "wall"), channels=2)


@case
def regions_of_several_values(disk):
    nnunet(disk, ".png", 2, {"whole": [1, 2], "core": [2]}, 1, 2)
    return masked(4, values=("background", "1 in whole", "core"), channels=2)


@case
def masks_of_classes_and_of_objects_with_lists_of_splits(disk):
    names = [f"2044_{n:04}" for n in range(9)]
    disk.noise(*(f"JPEGImages/{name}.jpg" for name in names))
    for name in names[:6]:
        disk.mask(f"SegmentationClass/{name}.png", 5, 9)
        disk.mask(f"SegmentationObject/{name}.png", 1, 2)
    for split, own in (("train", names[:4]), ("val", names[4:6]), ("trainval", names[:6])):
        disk.lines(f"ImageSets/Segmentation/{split}.txt", own)
    disk.lines("ImageSets/Main/train.txt", names[2:])
    disk.lines("ImageSets/Main/val.txt", names[:2])
    return masked({"train": 4, "validation": 2}, values="059", answer={"masks": "Class"})


@case
def a_table_of_pictures_and_masks(disk):
    for n in range(5):
        disk.noise(f"a/{n}.jpg")
        disk.mask(f"b/{n}.png", 255)
    disk.table("list.csv", "image label", [(f"a/{n}.jpg", f"b/{n}.png") for n in range(5)])
    return masked(5, data="list.csv")


@case
def sounds_in_folds(disk):
    rows = [(f"{40 + n}-{n % 3}.wav", n * 0.5, n % 4 + 1, n % 3, BIRDS[n % 3]) for n in range(24)]
    disk.noise(*(f"fold{fold}/{name}" for name, _, fold, *_ in rows))
    disk.table("calls.csv", "slice_file_name start fold classID class", rows)
    return birds(24, "signal", groups=4)


@case
def sounds_with_their_table_in_another_folder(disk):
    rows = [(f"{n % 4}-{n}-A.wav", n % 4, BIRDS[n % 3], "A") for n in range(24)]
    disk.noise(*(f"audio/{name}" for name, *_ in rows))
    disk.table("meta/calls.csv", "filename fold category take", rows)
    return birds(24, "signal", groups=4)


@case
def lists_of_the_held_out_sounds(disk):
    disk.noise(*(f"{bird}/v{n}_0.wav" for bird in BIRDS for n in range(4)))
    disk.lines("validation_list.txt", [f"{bird}/v2_0.wav" for bird in BIRDS])
    disk.lines("testing_list.txt", [f"{bird}/v3_0.wav" for bird in BIRDS])
    return birds({"train": 6, "validation": 3, "test": 3}, "signal")


@case
def a_list_of_splits_by_number(disk):
    names = [f"{bird}/{bird}_{n}.jpg" for bird in BIRDS for n in range(3)]
    disk.noise(*(f"images/{name}" for name in names))
    disk.lines("images.txt", [f"{n} {name}" for n, name in enumerate(names, 1)])
    disk.lines("image_class_labels.txt", [f"{n + 1} {n // 3 + 1}" for n in range(9)])
    disk.lines("train_test_split.txt", [f"{n} {int(n % 3 > 0)}" for n in range(1, 10)])
    return birds({"train": 6, "test": 3})


@case
def a_flag_for_the_validation_rows(disk):
    rows = [(f"p/{n}.jpg", BIRDS[n % 3], n >= 9) for n in range(12)]
    disk.noise(*(row[0] for row in rows))
    disk.table("a.csv", "fname labels is_valid", rows)
    return birds({"train": 9, "validation": 3}, data="a.csv")


@case
def labels_in_the_names(disk):
    disk.noise(*(f"Actor_{n:02}/03-01-{bird}-02-{n:02}.wav" for bird in BIRDS for n in range(4)))
    return birds(12, "signal", groups=4, options={"inputs": "Actor_{group}/*-*-{label}-*.wav"})


@case
def ages_in_the_names(disk):
    disk.noise(*(f"{18 + n}_{n % 2}_2017{n}.jpg" for n in range(24)))
    return Expected("image", "regress", {"train": 24}, options={"inputs": "{label}_*"})


@case
def classes_within_each_patient(disk):
    disk.noise(*(f"patient{n}/{bird}/1.png" for bird in BIRDS for n in range(4)))
    return birds(12, groups=4)


@case
def classes_within_each_person(disk):
    disk.noise(*(f"{name}/{bird}/1.png" for bird in BIRDS for name in ("ann", "bo", "cy", "di")))
    return birds(12, groups=4, answer={"inputs": "group"})


@case
def several_frames_of_each_patient(disk):
    for name in (f"patient{n}/patient{n}_frame{frame}" for n in range(6) for frame in (1, 9)):
        disk.noise(f"{name}.nii.gz")
        disk.mask(f"{name}_gt.nii.gz", 255)
    return masked(12, "volume", groups=6)


@case
def a_mask_for_each_object_in_a_folder_for_each_picture(disk):
    for name in (f"{zlib.crc32(bytes([n])):x}" for n in range(6)):
        disk.noise(f"{name}/images/{name}.png")
        disk.mask(f"{name}/masks/x{name[::-1]}.png", 255)
        disk.mask(f"{name}/masks/y{name[::-1]}.png", 0, 255)
    return masked(6, answer={"masks": "masks"})


@case
def masks_of_only_the_faulty_parts(disk):
    for n in range(4):
        disk.noise(*(f"{home}/{n}.png" for home in ("train/good", "test/good", "test/crack")))
        disk.mask(f"ground_truth/crack/{n}_mask.png", 255)
    return masked({"test": 4}, answer={"masks": "crack"})


@case
def a_folder_for_each_age(disk):
    disk.noise(*(f"{age}/1.png" for age in range(18, 42)), "18/2.png")
    return Expected("image", "regress", {"train": 25}, answer={"task": "regress"})


@case
def moments_with_their_labels_in_another_table(disk):
    values = np.random.default_rng(0).normal(size=(6, 10, 2)).round(3)
    rows = [(n, t, *values[n, t]) for n in range(6) for t in range(10)]
    disk.table("X_train.csv", "series_id step x z", rows)
    disk.table("y_train.csv", "series_id surface", [(n, BIRDS[n % 3]) for n in range(5, -1, -1)])
    return birds(6, "signal", channels=2)


@case
def a_row_for_each_moment(disk):
    values = np.random.default_rng(0).normal(size=(6, 10, 2)).round(3)
    rows = [(n, t, *values[n, t], BIRDS[n % 3]) for t in range(10) for n in range(6)]
    disk.table("a.csv", "series_id step x y label", rows)
    return birds(6, "signal", channels=2, data="a.csv")


@case
def rows_of_features_with_their_subject(disk):
    values = np.random.default_rng(0).normal(size=(36, 3)).round(3)
    rows = [(n // 4, *values[n], BIRDS[n // 4 % 3]) for n in range(36)]
    disk.table("a.csv", "subject pulse body_mass_index age_group label", rows)
    return birds(36, "features", groups=9, data="a.csv")


@case
def recordings_parted_by_spaces(disk):
    for n in range(6):
        np.savetxt(disk.path(f"{BIRDS[n % 3]}/{n}.txt"), np.random.default_rng(n).random((20, 3)))
    return birds(6, "signal", channels=3)


@case
def a_measurement_for_each_picture(disk):
    disk.noise(*(f"p/{n}.jpg" for n in range(8)))
    disk.table("a.csv", "image target", [(f"p/{n}.jpg", n * 1.37) for n in range(8)])
    return Expected("image", "regress", {"train": 8}, data="a.csv")


@case
def a_number_beside_a_flag(disk):
    disk.noise(*(f"hands/{100 + n}.png" for n in range(16)))
    disk.table("a.csv", "id months male", [(100 + n, n * 37 % 200, n % 2 == 0) for n in range(16)])
    return Expected("image", "regress", {"train": 16}, data="a.csv", answer={"task": "regress"})


@case
def a_score_beside_flags(disk):
    rows = [(f"f{n:x}e", n % 2, n % 3 // 2, n // 8, n * 37 % 100) for n in range(16)]
    disk.noise(*(f"train/{row[0]}.jpg" for row in rows))
    disk.table("train.csv", "Id Eyes Near Blur Charm", rows)
    return Expected("image", "regress", {"train": 16}, answer={"task": "regress"})


@case
def class_folders_beside_a_table_of_texts(disk):
    disk.noise(*(f"{bird}/{n}.png" for bird in BIRDS for n in range(2)))
    disk.table("train.csv", "text label", [(f"it sang {n} times", n % 2) for n in range(6)])
    return birds(6, answer={"inputs": "label"})


@case
def arrays_beside_a_table_of_texts(disk):
    images = np.random.default_rng(0).integers(0, 256, (6, 9, 9), np.uint8)
    np.savez(disk.path("extra.npz"), x=images, y=BIRDS * 2)
    disk.table("train.csv", "text label", [(f"it sang {n} times", n % 2) for n in range(6)])
    return birds(6, answer={"ignore": "train.csv"})


@case
def texts_that_a_spreadsheet_would_compute(disk):
    rows = [(f"=it sang, {n} times", BIRDS[n % 3], f"p{n // 2}") for n in range(12)]
    disk.table("a.csv", "text label speaker", rows)
    return birds(12, "text", groups=6, data="a.csv")


@case
def documents_in_splits(disk):
    for name in (f"{split}/{bird}/1.txt" for split in ("train", "test") for bird in BIRDS):
        disk.lines(name, [f"a note that is kept as {name}"])
    return birds({"train": 3, "test": 3}, "text")


@case
def masks_whose_ending_has_no_mark(disk):
    for n in range(4):
        disk.noise(f"a/{n}.png")
        disk.mask(f"a/{n}mask.png", 255)
    return masked(4)


@case
def lists_that_name_the_cases(disk):
    for n in range(4):
        disk.noise(f"{n}/imaging.png")
        disk.mask(f"{n}/segmentation.png", 255)
    disk.lines("splits.json", [json.dumps({"train": ["0", "1", "3"], "test": ["2"]})])
    return masked({"train": 3, "test": 1})


@case
def masks_beside_a_table_of_patients(disk):
    for n in range(6):
        disk.noise(f"a/s{n}.png")
        disk.mask(f"b/s{n}.png", 255)
    disk.table("about.csv", "image patient_id", [(f"s{n}", f"p{n // 2}") for n in range(6)])
    return masked(6, groups=3)


@case
def masks_beside_a_column_of_splits(disk):
    for n in range(4):
        disk.noise(f"a/s{n}.png")
        disk.mask(f"b/s{n}.png", 255)
    disk.table("about.csv", "id part", [(f"s{n}", "train" if n else "test") for n in range(4)])
    return masked({"train": 3, "test": 1})


@case
def masks_in_splits_with_the_names_of_their_classes(disk):
    for split in ("train", "test"):
        for name in (f"{split}/{split[1]}{n}" for n in range(3)):
            disk.noise(f"{name}.jpg")
            disk.mask(f"{name}_mask.png", 255)
        disk.table(f"{split}/_classes.csv", "value class", [(0, "background"), (255, "crack")])
    return masked({"train": 3, "test": 3})


@case
def a_table_that_names_the_folders_of_patients(disk):
    disk.noise(*(f"a/{n}/{view}.png" for n in range(6) for view in ("front", "side")))
    disk.table("a.csv", "patient_id label", [(n, BIRDS[n % 3]) for n in range(6)])
    return birds(12, groups=6)


@case
def a_table_of_files_that_lie_in_splits(disk):
    names = [f"{'train' if n < 6 else 'test'}/s{n}.png" for n in range(9)]
    disk.noise(*names)
    disk.table("a.csv", "file label", [(f"s{n}.png", BIRDS[n % 3]) for n in range(9)])
    return birds({"train": 6, "test": 3})


@case
def a_label_for_each_file_in_one_json_object(disk):
    disk.noise(*(f"a/{n}.png" for n in range(6)))
    disk.lines("labels.json", [json.dumps({f"{n}.png": BIRDS[n % 3] for n in range(6)})])
    return birds(6)


@pytest.fixture(scope="module", params=CASES)
def written(request, tmp_path_factory):
    """The path to read, what is expected of it, and the options that it needs."""
    root = tmp_path_factory.mktemp("case") / "it's here"
    expected = CASES[request.param](Disk(root))
    data, options = root / expected.data, expected.options
    if expected.answer:
        with pytest.raises(Question) as caught:
            read_dataset(data)
        ((name, part),) = expected.answer.items()
        options = next(one for one in caught.value.choices if part in str(one.get(name)))
    return root, data, expected, options


def essence(dataset, options=None):
    """The examples, labels, splits and groups."""
    groups = group_numbers(dataset, options or DataOptions())
    masks = [dataset.masks[n].tolist() for n in range(len(dataset))] if dataset.masks else None
    inputs = [one if isinstance(one, str) else one.tolist() for one in dataset.inputs]
    splits = {name: rows.tolist() for name, rows in dataset.splits.items()}
    labels = dataset.targets.tolist(), dataset.task == "regress" or dataset.labels
    return (
        dataset.kind,
        dataset.task,
        inputs,
        labels,
        masks,
        splits,
        groups is None or groups.tolist(),
    )


def command(*words, status=0):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def flags_of(options):
    values = ((k, one) for k, v in options.items() for one in ([v] if isinstance(v, str) else v))
    return [word for name, one in values for word in (f"--{name.replace('_', '-')}", one)]


def test_it_is_read_rightly(written):
    _, data, expected, options = written
    found = json.loads(command("inspect", data, "--json", *flags_of(options)))
    for key in ("kind", "task", "splits", "classes", "groups"):
        assert found[key] == getattr(expected, key), key
    assert expected.channels in (None, len(found["channels"]))


def test_its_flags_and_its_manifest_give_the_same(written, tmp_path):
    _, data, _, options = written
    manifest = tmp_path / "all.csv"
    found = command("inspect", data, "--json", "--manifest", manifest, *flags_of(options))
    context = main.get_command(None, "inspect").make_context(
        "inspect", [str(data), *json.loads(found)["flags"]]
    )
    typed = DataOptions(
        **{k: v for k, v in context.params.items() if k in DataOptions.__annotations__}
    )
    wanted = essence(read_dataset(data, DataOptions(**options)))
    assert essence(read_dataset(data, typed), typed) == wanted
    assert essence(read_dataset(manifest)) == wanted


def test_each_command_that_a_question_prints_works(written):
    _, data, expected, _ = written
    lines = command("inspect", data, status=2).splitlines() if expected.answer else []
    commands = [shlex.split(line) for line in lines if line.startswith("  torchcaps ")]
    assert len(commands) >= 2 * bool(expected.answer)
    assert len({command(*words[1:]) for words in commands}) == len(commands)


def test_every_file_has_a_role_or_is_named(written):
    root, data, _, options = written
    found = json.loads(command("inspect", data, "--json", *flags_of(options)))
    assert all(one["reason"] for one in found["unused"])
    dataset = read_dataset(data, DataOptions(**options))
    for one in found["unused"] if data.is_dir() else ():
        if (root / one["name"]).exists():  # So it can go without a change.
            copy = shutil.copytree(root, root.with_name("without"), dirs_exist_ok=True)
            (shutil.rmtree if one["name"].endswith("/") else Path.unlink)(copy / one["name"])
            own = DataOptions(**dataset.reading.options())
            assert read_dataset(copy, own).fingerprint == dataset.fingerprint


WORDS = st.text("bcdfgkmpqwxz", min_size=3, max_size=7)


def test_renamed_folders_give_the_same_reading_or_a_question(written, tmp_path_factory, fuzz):
    """Folders whose names are the splits or the labels, or stand in a table, carry meaning."""
    root, _, expected, options = written
    if expected.options:
        return
    original = read_dataset(root / expected.data, DataOptions(**options))
    kept = {*BIRDS, "train", "training", "test", "train_masks", "imagesTs"}
    kept |= {"a", "b", "p", *map(str, range(99))}
    names = sorted({one.name for one in root.rglob("*") if one.is_dir()} - kept)

    def outline(dataset):
        groups = group_numbers(dataset, DataOptions())
        splits = {name: len(rows) for name, rows in dataset.splits.items()}
        sizes = groups is None or sorted(Counter(groups.tolist()).values())
        return dataset.kind, dataset.task, dataset.labels, splits, sorted(dataset.digests), sizes

    @fuzz(3)
    @given(st.lists(WORDS, min_size=len(names), max_size=len(names), unique=True))
    def check(words):
        new, copy = dict(zip(names, words, strict=True)), tmp_path_factory.mktemp("renamed")
        for file in (one for one in root.rglob("*") if one.is_file()):
            *folders, name = file.relative_to(root).parts
            shutil.copy(file, Disk(copy).path(Path(*(new.get(one, one) for one in folders), name)))
        try:
            assert outline(read_dataset(copy / expected.data)) == outline(original)
        except Question as question:
            assert question.choices

    check()


@pytest.mark.parametrize(
    ("name", "problem"),
    [("{n:02}/{digit}_{n:02}_{take}.wav", "cases or folds"), ("all/{digit}_{n}_{take}.wav", "two")],
)
def test_speakers_and_a_lone_folder_are_no_classes(tmp_path, name, problem):
    places = np.ndindex(6, 2, 2)
    Disk(tmp_path).noise(*(name.format(n=n, digit=digit, take=take) for n, digit, take in places))
    with pytest.raises(Question, match=problem):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "names", ["01/t{n}.png 01_GT/seg{n}x.png", "A/A-Image/{n}.png A/A-Mask/{n}.png"]
)
def test_masks_never_pass_for_examples_of_a_class(tmp_path, names):
    disk, (picture, mask) = Disk(tmp_path), names.split()
    for n in range(4):
        disk.noise(picture.format(n=n), f"B/b{n}.png")
        disk.mask(mask.format(n=n), 255)
    with pytest.raises(Question, match="masks"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("id name", list(enumerate(BIRDS))),
        ("file width", [(f"{bird}/{n}.png", 16 + n % 2) for bird in BIRDS for n in range(8)]),
    ],
)
def test_a_table_of_notes_leaves_class_folders_alone(tmp_path, header, rows):
    Disk(tmp_path).noise(*(f"{bird}/{n}.png" for bird in BIRDS for n in range(8)))
    Disk(tmp_path).table("notes.csv", header, rows)
    dataset = read_dataset(tmp_path)
    assert (dataset.labels, list(dataset.unused)) == (BIRDS, ["notes.csv"])


def test_numbered_folders_in_classes_are_groups_and_lists_may_name_them(tmp_path):
    disk = Disk(tmp_path)
    disk.noise(*(f"set/{bird}/{bird}{n}x/{m}.png" for bird in BIRDS for n, m in np.ndindex(3, 2)))
    disk.lines("parts/testlist.txt", [f"{bird}0x" for bird in BIRDS])
    dataset = read_dataset(tmp_path)
    assert (dataset.labels, len(dataset.splits["test"])) == (BIRDS, 6)
    assert len({*group_numbers(dataset, DataOptions())}) == 9


def test_paths_from_another_machine_and_a_held_out_part(tmp_path):
    disk = Disk(tmp_path / "birds")
    disk.noise(*(f"a/{n}.png" for n in range(8)))
    rows = [(f"/mnt/birds/a/{n}.png", n % 2, n % 3, "train" if n else "holdout") for n in range(8)]
    disk.table("a.csv", "path ClassId Roi.Y1 subset Roi.X1", [(*row, 5) for row in rows])
    dataset = read_dataset(tmp_path / "birds")
    assert (dataset.labels, dataset.splits["test"].tolist()) == (("0", "1"), [0])


def test_predict_does_not_answer_for_just_one_file_of_a_row(tmp_path):
    a_table_that_names_the_folders_of_patients(Disk(tmp_path))
    items = gather(str(tmp_path / "a.csv"), DataOptions(), read_dataset(tmp_path).reading, "image")
    assert ["several examples" in item.error for item in items] == [True] * 6


def test_slips_in_a_table_change_no_class(tmp_path):
    labels = [*BIRDS * 4, "owl.", "#N/A"]
    rows = [
        (one, f"song number {n} here", f"it sang {n} times at dawn and dusk and noon")
        for n, one in enumerate(labels)
    ]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    dataset = read_dataset(tmp_path / "a.csv")
    assert (dataset.labels, dataset.targets.tolist()) == (BIRDS, [0, 1, 2] * 4 + [1])
    assert dataset.inputs[0] == "\n".join(rows[0][1:])


def test_a_manifest_without_its_labels_does_not_take_the_groups_for_them(tmp_path):
    disk = Disk(tmp_path)
    disk.noise(*(f"{n}.png" for n in range(8)))
    disk.table("a.csv", "input split group", [(f"{n}.png", "train", f"g{n % 2}") for n in range(8)])
    with pytest.raises(Question, match="no column named label or mask"):
        read_dataset(tmp_path / "a.csv")
