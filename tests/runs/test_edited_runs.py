"""Runs that are cut short, edited with or without care for checksums, older, or newer."""

import copy
import json
import shutil
import warnings
from functools import reduce
from operator import getitem

import numpy as np
import pytest
import torch
from hypothesis import given, note
from hypothesis import strategies as st

import torchcaps
from torchcaps import TorchcapsError
from torchcaps.training.loop import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
GONE = "(removed)"
ODD_VALUES = [
    *(GONE, None, True, 0, -1, 1, 7, 10**5, 10**9, 10**30, 0.5, -1e300, float("nan")),
    *("", "x", "\0\ud800", "/", [], [0], [10**9] * 3, ["x"], [[1.0]], {}, {"x": {}}),
]
ODD_TENSORS = [
    lambda one: one[None],
    lambda one: one.reshape(-1)[:0],
    lambda one: one.to(torch.bool),
    lambda one: one.to(torch.float8_e4m3fn),
    lambda one: one.double(),
    lambda one: one * float("nan"),
    lambda one: one + 10**6,
    lambda one: -1 - one,
]


def use(folder, inputs):
    """All that reads a run. Each gives a result or a short message, and resuming stops early."""
    take_step, steps = Trainer._step, iter(range(6))

    def step(trainer, *batch):
        if next(steps, None) is None:
            raise TorchcapsError("A long budget is no fault.")
        take_step(trainer, *batch)

    asked, data = inputs
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(Trainer, "_step", step)
        for action in (
            lambda: torchcaps.load(folder).predict(asked),
            lambda: torchcaps.load(folder).evaluate(data),
            lambda: torchcaps.train(data, out=folder, resume=True, device="cpu", progress=False),
        ):
            try:
                action()
            except TorchcapsError as error:
                assert len(str(error)) < 1000


def places(value, above=()):
    """The keys that lead to each value within nested dicts and lists."""
    keys = (
        value if isinstance(value, dict) else range(len(value[:2])) if type(value) is list else ()
    )
    for key in keys:
        yield (*above, key)
        yield from places(value[key], (*above, key))


def put(content, place, value):
    holder = reduce(getitem, place[:-1], content)
    if value is GONE:
        del holder[place[-1]]
    else:
        holder[place[-1]] = copy.deepcopy(value)


@pytest.fixture
def fresh(tmp_path):
    def make(original):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        return shutil.copytree(original, tmp_path / "run")

    return make


@pytest.mark.parametrize(
    "name",
    [
        *("config.json", "vocabulary.txt"),
        *("split.safetensors", "checkpoint.safetensors", "model.safetensors"),
    ],
)
def test_each_file_cut_or_changed_is_named_and_left(
    unfinished_run, few_tags, fresh, contents, name
):
    whole = (unfinished_run / name).read_bytes()
    cuts = [whole[:size] for size in (0, 7, len(whole) // 2, len(whole) - 3)]
    flips = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (0, 20, len(whole) - 5)
    ]
    for content in (*cuts, *flips, whole + b"more\n"):
        run = fresh(unfinished_run)
        (run / name).write_bytes(content)
        before = contents(run)
        with pytest.raises(TorchcapsError, match=rf"{name} is (damaged|not the config)"):
            torchcaps.load(run)
            torchcaps.train(few_tags, out=run, resume=True)
        assert contents(run) == before


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("config format_version", 4, "format version 4.*Upgrade"),
        ("config format_version", 0, "its format version is 0"),
        ("config novelty", 1, "the setting 'novelty'.*Upgrade"),
        ("config kind", "video", "kind of input 'video'.*later release"),
        ("config model", "capsnet-9", "the model 'capsnet-9'.*--import.*later release"),
        ("config arguments novelty", 1, "the argument 'novelty' of text-cnn.*Upgrade"),
        ("config data_options novelty", 1, "the setting 'novelty'.*Upgrade"),
        ("config training recipe novelty", 1, "the setting 'novelty'.*Upgrade"),
        ("config preprocessing tokeniser", 2, "version 2 of the tokeniser.*Upgrade"),
        ("notes checkpoint novelty", 1, "the setting 'novelty'.*Upgrade"),
        ("config labels", GONE, "'labels' is missing"),
        ("config arguments num_classes", 2, "num_classes does not fit"),
        ("config labels", ["a", "a", "b"], "labels are missing or repeated"),
        ("config labels", ["a", "b", "c"], "not those of its data"),
        ("config reading roles names", 5, "Expected `array`.*roles.names"),
        ("config reading label_coding cased", [0], "Expected `str`.*cased"),
        ("config reading deep", reduce(lambda a, _: [a], range(400), []), "nested too deeply"),
        ("config arguments filters", 10**9, "weights do not fit"),
        ("config arguments kernel_sizes", [3] * 10**4, "too many layers"),
        ("config preprocessing max_length", 10**9, "out of range"),
        ("config training recipe batch_size", 0, "recipe is out of range"),
        ("config training recipe betas", [0, 0.5], "recipe is out of range"),
        ("config arguments embedding_std", 1e300, "embedding_std must be at most"),
        ("notes checkpoint thresholds", None, "thresholds cannot be right"),
        ("notes checkpoint step", -1, "position cannot be right"),
        ("notes checkpoint history", [{"epoch": "=cmd|calc"}], "history cannot be right"),
        ("tensors split train", torch.tensor([10**6]), "does not fit the data"),
        ("tensors model head.bias", torch.full((3,), torch.nan), "NaN or infinity"),
        ("tensors checkpoint optimizer/0/exp_avg", torch.zeros(1), "weights do not fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_valid_checksum_excuses_nothing(
    unfinished_run, few_tags, fresh, forge, contents, place, value, message
):
    run = forge(fresh(unfinished_run))
    put(vars(run), place.split(), value)
    before = contents(run.save())
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.load(run.path)
        torchcaps.train(few_tags, out=run.path, resume=True)
    assert contents(run.path) == before


def test_sizes_that_no_weight_shows_are_bounded(finished_run, backbone_run, fresh, forge, in_child):
    side = {"config preprocessing height": 10**6, "config arguments input_shape": [1, 10**6, 20]}

    def check():
        for original, changes, message in [
            (finished_run, {"config arguments iterations": 10**9}, "iterations must be at most"),
            (finished_run, {"config preprocessing width": 10**9}, "input_shape does not fit"),
            (backbone_run, {"config arguments encoder config num_attention_heads": -1}, "valid"),
            (backbone_run, {"config arguments input_shape": [1]}, "input_shape does not fit"),
            (finished_run, side, "do not fit"),
            (backbone_run, {"config arguments encoder config num_hidden_layers": 10**9}, "128"),
            (backbone_run, {"config arguments encoder config vocab_size": 10**8}, "do not fit"),
        ]:
            run = forge(fresh(original))
            for place, value in changes.items():
                put(vars(run), place.split(), value)
            with pytest.raises(TorchcapsError, match=message):
                torchcaps.load(run.save())

    in_child(check)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("model unk_token", "absent"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": 1}),
    ],
    ids=["fails on a text", "panics"],
)
def test_a_tokeniser_that_fails_is_named(backbone_run, fresh, forge, place, value):
    run = forge(fresh(backbone_run))
    definition = json.loads(run.files["tokenizer.json"])
    put(definition, place.split(), value)
    run.files["tokenizer.json"] = json.dumps(definition).encode()
    with pytest.raises(TorchcapsError, match=r"tokenizer\.json is damaged"):
        torchcaps.load(run.save()).predict("unheard-of")


def test_a_run_from_before_any_optional_setting_goes_on(unfinished_run, few_tags, fresh, forge):
    expected = torchcaps.train(few_tags, out=fresh(unfinished_run), resume=True, device="cpu")
    run = forge(fresh(unfinished_run))
    for place in (
        *("config arguments loss", "config data_options group_pattern"),
        *("config training backbone", "config training recipe muon"),
        *("notes checkpoint calibration", "notes model calibration"),
    ):
        put(vars(run), place.split(), GONE)
    del run.notes["checkpoint"]["history"][0]["val_precision"]
    assert torchcaps.load(run.save()).evaluate()["examples"] > 0
    with pytest.raises(TorchcapsError, match=r"set={'loss': 'cross-entropy'}"):
        torchcaps.train(few_tags, out=run.path, resume=True, set={"loss": "margin"})
    options = {"set": {"loss": "cross-entropy"}, "device": "cpu"}
    resumed = torchcaps.train(few_tags, out=run.path, resume=True, **options)
    assert resumed.scores("so salty").equal(expected.scores("so salty"))
    assert len((run.path / "history.csv").read_text().splitlines()) == 3


@pytest.fixture
def originals(unfinished_run, backbone_run, finished_run, few_tags, bars_folder):
    """Runs, each with an input and its data."""
    texts = (["so salty"], few_tags)
    images = (np.zeros((20, 20), np.uint8), bars_folder)
    return [(unfinished_run, texts), (finished_run, images), (backbone_run, texts)]


def test_any_value_anywhere_gives_a_result_or_our_error(originals, fresh, forge, in_child, fuzz):
    @fuzz(60)
    @given(st.sampled_from(originals), st.data())
    def check(original, data):
        run = forge(fresh(original[0]))
        parts = {"config": run.config, "notes": run.notes, "tensors": run.tensors}
        inner = [place for place in places(parts) if len(place) > 1 + (place[0] != "config")]
        place = data.draw(st.sampled_from(inner))
        if place[0] == "tensors":
            change = data.draw(st.sampled_from([lambda _: GONE, *ODD_TENSORS]))
            value = change(reduce(getitem, place, parts))
        else:
            value = data.draw(st.sampled_from(ODD_VALUES))
        note(f"{place} = {value!r}")
        put(parts, place, value)
        use(run.save(), original[1])

    in_child(check)


def test_so_do_any_bytes_in_any_file(originals, fresh, forge, in_child, fuzz):
    @fuzz(40)
    @given(st.sampled_from(originals), st.binary(max_size=8), st.integers(0, 8), st.data())
    def check(original, noise, gap, data):
        run = forge(fresh(original[0]))
        name = data.draw(st.sampled_from(sorted(path.name for path in run.path.glob("[a-z]*"))))
        old = (run.path / name).read_bytes()
        at = data.draw(st.integers(0, min(len(old), 3000)))  # Where a header or the notes are.
        new = old[:at] + noise + old[at + gap :]
        if name in run.files:
            run.files[name] = new
            run.save()
        else:
            (run.path / name).write_bytes(new)
        use(run.path, original[1])

    in_child(check)
