"""Train the tiny runs that tests/runs/test_stored_runs.py opens in every later release.

    python scripts/make_run_fixtures.py [FOLDER]

FOLDER has a folder of runs for each format, and the data lies in the first. The script adds to
today's the runs that none has, and never rewrites one: a run that no longer opens is a fault
of the release. The data and the encoders are made up here. Beside each run, `<name>.json` holds
how it was trained and what it answered.
"""

import csv
import json
import os
import shutil
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import torchcaps
from torchcaps.data import Dataset
from torchcaps.runs import Run
from torchcaps.runs.folder import CHECKPOINT, CONFIG, FAMILIARITY, FINDINGS, MODEL, SPLIT
from torchcaps.runs.migrate import FORMAT_VERSION
from torchcaps.runs.tensors import read_tensors, write_tensors
from torchcaps.training.loop import Trainer

FOLDER = Path(__file__).parents[1] / "tests" / "runs"
MAX_BYTES = 250_000  # Of one run.
IMAGES, SIGNALS, TEXTS, TAGS = "bars.npz", "waves.npz", "reviews.csv", "tags.csv"
MASKS, SCANS, NUMBERS, VOLUMES = "masks.npz", "scans.npz", "numbers.npz", "volumes.npz"
FEATURES = "houses.csv"
_HOUSES = [{"town": "lima", "area": 70, "rooms": None}, {"area": 140.5, "rooms": 3, "town": "Rome"}]
_CUES = {"food": "salty", "price": "costly", "服务": "rude"}
_FILLER = ["the", "was", "very", "we", "it", "so", "a", "bit", "isn't", "好", "1,000"]
_ASKED = ["It was SO salty!", "", "rude, and costly: 好 unheard-of", "we " * 9 + "isn't rude"]
_COMMON = {"epochs": 3, "batch_size": 12, "lr": 0.02, "val_fraction": 0.2, "test_fraction": 0.2}

_CAPSULES = {"primary_types": 2, "primary_dim": 4, "class_dim": 4}
_CAPSNET = {"conv_channels": 4, "kernel_size": 5, "primary_kernel_size": 5, **_CAPSULES}
_CAPSNET |= {"decoder_widths": [2]}
_TRUNK = {"width": 0.0625, "blocks": [1, 1, 1]}
_LEAN = {"primary_types": 1, "halvings": 2, "decoder": False}
_TINY_MFF = {"width": 0.03, "primary_types": 1, "primary_dim": 2, "class_dim": 2}
_TINIEST_MFF = {**_TINY_MFF, "decoder": False}
_AVERAGED = {**_TINIEST_MFF, "quick": False, "recipe.average": 0.5}
_WORDS = {"embedding_dim": 6}
_TEXT_CAPSULES = {**_WORDS, "filters": 4, "primary_types": 2, "conv_types": 2, "dim": 4}
_HEAD = {"primary_dim": 4, "dim": 4, "dropout": 0}
_SEGCAPS = {"types": [1, 2, 2], "dims": [2, 2, 2]}
_UCAPS = {"features": [4, 4], "types": [1, 2, 1, 1], "dims": [2, 2, 2, 2], "class_dim": 2}
_UCAPS |= {"up_channels": [2, 2, 2]}
_DEEPCAPS = {"stem_channels": 4, "types": [2, 2, 2, 2], "dims": [2, 2, 2, 2], "class_dim": 4}


def _case(data: str, model: str, arguments: dict[str, Any], **options: Any) -> dict[str, Any]:
    return {"data": data, "options": {**_COMMON, "model": model, "set": arguments, **options}}


CASES = {
    "capsnet": _case(IMAGES, "capsnet", _CAPSNET),
    "cnn": _case(IMAGES, "cnn", _TRUNK),
    "mff-capsnet": _case(IMAGES, "mff-capsnet", {**_TRUNK, **_CAPSULES, **_LEAN}),
    "efficient-capsnet": _case(IMAGES, "efficient-capsnet", {"channels": [4, 4, 4], **_CAPSULES}),
    "matrix-capsnet": _case(
        IMAGES, "matrix-capsnet", {"conv_channels": 4, "primary_types": 2, "conv_types": [2, 2]}
    ),
    "signals": _case(SIGNALS, "cnn", _TRUNK),
    "deepcaps": _case(IMAGES, "deepcaps", _DEEPCAPS),
    "segcaps": _case(MASKS, "segcaps", _SEGCAPS),
    "ucaps": _case(SCANS, "ucaps", _UCAPS),
    "unet": _case(MASKS, "unet", {"channels": [8, 8]}),
    "windows-to-numbers": _case(NUMBERS, "cnn", _TRUNK, window=16),
    "volumes": _case(VOLUMES, "cnn", {"channels": [8], "blocks": [1]}),
    "capsule-a": _case(TEXTS, "capsule-a", _TEXT_CAPSULES, routing="inverted-dot-product"),
    "capsule-b": _case(TEXTS, "capsule-b", _TEXT_CAPSULES),
    "ngram-capsnet": _case(TEXTS, "ngram-capsnet", {**_WORDS, "filters": 4, "phrase_dim": 4}),
    "fixed-length": _case(TEXTS, "capsule-a", {**_TEXT_CAPSULES, "preset": "paper"}),
    "random-routing": _case(TEXTS, "capsule-a", _TEXT_CAPSULES, routing="random"),
    "text-cnn": _case(TEXTS, "text-cnn", {"filters": 4}, vectors="vectors.txt"),
    "lstm": _case(TEXTS, "lstm", {**_WORDS, "hidden": 4}),
    "bilstm": _case(TAGS, "bilstm", {**_WORDS, "hidden": 4}),
    "multi-label": _case(TAGS, "capsule-b", _TEXT_CAPSULES),
    "image-backbone": _case(IMAGES, "capsule-head", _HEAD, backbone="tiny-vit"),
    "text-backbone": _case(TEXTS, "capsule-head", _HEAD, backbone="tiny-bert"),
    "finetuned": _case(TEXTS, "capsule-head", _HEAD, backbone="tiny-bert", finetune=True),
    "linear-head": _case(TEXTS, "linear-head", {}, backbone="tiny-bert"),
    "few-images": _case(IMAGES, "mff-capsnet", _TINY_MFF, recipe="few-images"),
    "cnn-quick": _case(IMAGES, "cnn", {"width": 0.0625}, recipe="quick"),
    "head-few-texts": _case(TAGS, "capsule-head", _HEAD, backbone="tiny-bert"),
    "init": _case(TAGS, "ngram-capsnet", {}, init="ngram-capsnet"),
    "features": _case(FEATURES, "feature-capsnet", {"hidden": [4], **_CAPSULES}),
    "text-probe": _case(TEXTS, "capsule-head", {**_HEAD, "probe": True}, backbone="tiny-bert"),
    "image-probe": _case(IMAGES, "capsule-head", {**_HEAD, "probe": True}, backbone="tiny-vit"),
    "unet-of-scans": _case(SCANS, "unet", {"channels": [8, 8]}),
    # Each stops inside its last epoch. The first trains by Adam, the others by Muon too.
    "unfinished-text": {**_case(TAGS, "capsule-a", _TEXT_CAPSULES), "stop": 7},
    "unfinished-images": {**_case(IMAGES, "cnn", _TRUNK, augment="shift=1"), "stop": 7},
    "quick": {**_case(IMAGES, "mff-capsnet", _TINIEST_MFF, recipe="quick"), "stop": 7},
    "averaged": {**_case(IMAGES, "mff-capsnet", _AVERAGED, recipe="quick"), "stop": 7},
}


def source(folder: Path, name: str) -> Path | Dataset:
    """One of the fixtures' data sets, as `train` and `evaluate` take it."""
    if name != SIGNALS:
        return folder / "data" / name
    with np.load(folder / "data" / name) as arrays:
        return Dataset(
            kind="signal",
            source=name,
            inputs=arrays["x"],
            targets=arrays["y"],
            labels=("slow", "middling", "fast"),
            splits={"train": np.arange(len(arrays["y"]))},
        )


def answers(classifier: torchcaps.Classifier, folder: Path, name: str) -> dict[str, Any]:
    """What a run says of some inputs, and of its test split."""
    inputs: Any = _HOUSES if name == FEATURES else _ASKED
    if name.endswith(".npz"):
        with np.load(folder / "data" / name) as arrays:
            inputs = arrays["x"][:4]
    report = classifier.evaluate(source(folder, name))
    if name in (MASKS, SCANS):  # Each class's share of the pixels.
        scores = shares = [
            one.flatten(1).mean(1).tolist() for one in classifier.probabilities(inputs)
        ]
    else:
        scores = classifier.scores(inputs).tolist()
        numeric = name in (NUMBERS, FEATURES)
        shares = (
            classifier.predict(inputs) if numeric else classifier.probabilities(inputs).tolist()
        )
    return {
        "labels": classifier.labels,
        "scores": scores,
        "probabilities": shares,
        "thresholds": classifier.thresholds,
        "support": {label: row["support"] for label, row in report.get("per_class", {}).items()},
    }


def make(root: Path) -> list[str]:
    """Add the missing data and runs. Returns the names of the runs that it made."""
    covered = {case["options"]["model"] for case in CASES.values()}
    if lacking := set(torchcaps.list_models()) - covered:
        sys.exit(f"Add a case for {', '.join(sorted(lacking))} to CASES.")
    folder, latest = root / "format_v1", root / f"format_v{FORMAT_VERSION}"
    missing = [name for name in CASES if not any(root.glob(f"format_v*/{name}"))]
    with TemporaryDirectory() as temporary, warnings.catch_warnings(action="ignore"):
        scratch = Path(temporary)
        _write_data(scratch / "data")
        (folder / "data").mkdir(parents=True, exist_ok=True)
        for file in (scratch / "data").iterdir():
            if not (target := folder / file.relative_to(scratch)).exists():
                shutil.copyfile(file, target)
        if any("backbone" in CASES[name]["options"] for name in missing):
            _write_encoders(scratch)
        for name in missing:
            record = _make_run(CASES[name], folder, scratch, scratch / name)
            text = json.dumps(record, indent=1, ensure_ascii=False)
            latest.mkdir(exist_ok=True)
            (latest / f"{name}.json").write_text(f"{text}\n", "utf-8")
            shutil.move(scratch / name, latest / name)
    return missing


def _make_run(case: dict[str, Any], folder: Path, scratch: Path, out: Path) -> dict[str, Any]:
    homes = {"backbone": scratch, "vectors": folder / "data", "init": folder}
    stored = {key: case["options"][key] for key in homes if key in case["options"]}
    options = {**case["options"], **{key: homes[key] / stored[key] for key in stored}}
    options |= {"device": "cpu", "progress": False}
    data, take_step = source(folder, case["data"]), Trainer._step

    def step_or_stop(trainer: Trainer, *batch: Any) -> None:
        if trainer.state.step == case.get("stop"):
            trainer._save()
            raise KeyboardInterrupt
        take_step(trainer, *batch)

    try:
        with patch.object(Trainer, "_step", step_or_stop):
            torchcaps.train(data, out=out, **options)
    except KeyboardInterrupt:
        if "stop" not in case:
            raise
    (out / ".torchcaps-lock").unlink(missing_ok=True)
    _drop_paths(out, case["data"], stored)

    record = {
        "data": case["data"],
        "options": {key: case["options"][key] for key in case["options"] if key not in stored},
        "answers": answers(torchcaps.load(out), folder, case["data"]),
    }
    if "stop" in case:
        copy = shutil.copytree(out, scratch / f"{out.name}-resumed")
        resumed = torchcaps.train(data, out=copy, resume=True, device="cpu", progress=False)
        record["resumed"] = answers(resumed, folder, case["data"])
    content = b"".join(file.read_bytes() for file in out.iterdir())
    if len(content) > MAX_BYTES:
        sys.exit(f"{out.name} takes {len(content):,} bytes. Make its model smaller.")
    for place in (scratch, scratch.resolve(), folder):
        if os.fsencode(place) in content:
            sys.exit(f"{out.name} holds the path {place}. Remove it in _drop_paths.")
    return record


def _drop_paths(out: Path, data: str, names: dict[str, str]) -> None:
    """Put bare names in place of this machine's paths, and renew the checksums."""
    old = Run(out).config
    new = replace(old, source=data, training={**old.training, **names})
    (out / CONFIG).write_bytes(new.to_json())
    (out / FINDINGS).unlink(missing_ok=True)
    for file in (name for name in (SPLIT, CHECKPOINT, MODEL, FAMILIARITY) if (out / name).exists()):
        tensors, notes = read_tensors(out / file, old)
        write_tensors(out / file, tensors, new, notes)


def _write_data(folder: Path) -> None:
    folder.mkdir()
    rng = np.random.default_rng(0)
    classes = rng.permutation(np.arange(60) % 3)
    images = rng.integers(0, 3, (60, 16, 16), dtype=np.uint8) * 10
    for image, label in zip(images, classes, strict=True):
        image[2 + 4 * label : 5 + 4 * label, 2:14] += 200
    np.savez_compressed(folder / IMAGES, x=images, y=classes)
    angles = np.outer(classes + 1, np.arange(24) / 3)[:, None] + rng.uniform(0, 6, (60, 2, 1))
    np.savez_compressed(folder / SIGNALS, x=np.sin(angles).round(1).astype("f4"), y=classes)
    for name, most in ((TEXTS, 1), (TAGS, 2)):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["text", "label"])
            for _ in range(60):
                labels = sorted(rng.choice(list(_CUES), rng.integers(1, most + 1), replace=False))
                words = [*rng.choice(_FILLER, rng.integers(4, 8)), *map(_CUES.get, labels)]
                table.writerow([" ".join(rng.permutation(words)), "|".join(labels)])
    words = [*_FILLER[:8], *_CUES.values(), "and"]
    lines = (" ".join([word, *map(str, rng.normal(size=6).round(2))]) for word in words)
    (folder / "vectors.txt").write_text("\n".join(lines) + "\n", "utf-8", newline="\n")
    pictures = images[:12]
    np.savez_compressed(folder / MASKS, x=pictures, y=(pictures > 100).astype("u1") * 255)
    scans = np.stack([np.roll(pictures[:, :, :8], step, 1) for step in range(6)], 1)
    np.savez_compressed(folder / SCANS, x=scans, y=(scans > 100).astype("u1") + (scans > 215))
    np.savez_compressed(folder / VOLUMES, x=scans[:, None], y=classes[:12])
    gains = rng.uniform(1, 3, 30).round(2)
    waves = (gains[:, None] * np.sin(np.arange(40))).round(1).astype("f4")
    np.savez_compressed(folder / NUMBERS, x=waves, y=gains)
    houses = [
        f"{area},{rooms or ''},{('Oslo', 'Lima')[rooms % 2]},{np.exp(area / 20 + rooms % 2):.1f}\n"
        for area, rooms in rng.integers((40, 0), (160, 6), (60, 2)).tolist()
    ]
    (folder / FEATURES).write_text("".join(["area,rooms,town,target\n", *houses]), newline="\n")


def _write_encoders(folder: Path) -> None:
    import transformers

    transformers.utils.logging.disable_progress_bar()
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *_FILLER[:8], *_CUES.values(), "##s"]
    ids = {token: number for number, token in enumerate(tokens)}
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 8, "initializer_range": 0.5}
    for architecture, settings in {
        "bert": {"vocab_size": len(ids), "max_position_embeddings": 24, "pad_token_id": 1},
        "vit": {"image_size": 16, "patch_size": 4},
    }.items():
        config = transformers.AutoConfig.for_model(architecture, **sizes, **settings)
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder / f"tiny-{architecture}")
    transformers.BertTokenizer(vocab=ids).save_pretrained(folder / "tiny-bert")
    processor = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.4, 0.3], "size": 16}
    (folder / "tiny-vit" / "preprocessor_config.json").write_text(json.dumps(processor))


if __name__ == "__main__":
    os.environ["TORCHCAPS_BACKEND"] = "reference"
    destination = Path(sys.argv[1]).resolve() if sys.argv[1:] else FOLDER
    print(f"{destination}: made {', '.join(make(destination)) or 'nothing, as all runs exist'}")
