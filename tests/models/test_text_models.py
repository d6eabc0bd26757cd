import math

import pytest
import torch

from torchcaps import TorchcapsError, create_model, list_models
from torchcaps import functional as F
from torchcaps.models import ModelSpec, model_class

NAMES = [name for name in list_models() if model_class(name).kind == "text"]
VARIANTS = [
    *((name, {}) for name in NAMES),
    ("bilstm", {"pooling": "last"}),
    ("capsule-a", {"preset": "paper", "length": 12}),
    ("capsule-b", {"preset": "code", "length": 12, "embeddings": "tuned", "init": "scaled"}),
    ("capsule-b", {"pad_ends": False, "stride": 2, "vote_bias": True, "shared": True}),
    ("capsule-a", {"conv_types": 0, "orphan": False, "leaky": True, "amend": True}),
]


def build(name, **arguments):
    torch.manual_seed(0)
    return create_model(
        name, **{"vocab_size": 31, "num_classes": 3, "embedding_dim": 16} | arguments
    )


def ragged(lengths, width):
    target = torch.arange(len(lengths)) % 3
    tokens = torch.randint(1, 11, (len(lengths), width)) + 10 * target[:, None]
    return tokens * (torch.arange(width) < torch.tensor(lengths)[:, None]), target


@pytest.mark.parametrize(
    ("name", "arguments", "count"),
    [
        ("capsule-a", {"preset": "paper", "shared": True}, 50_592),
        ("capsule-a", {"preset": "paper"}, 1_004_192),
        ("capsule-b", {"preset": "paper", "shared": True}, 180_576),
        ("capsule-b", {"preset": "paper"}, 3_004_512),
        ("capsule-a", {"preset": "code"}, 42_144),
        ("capsule-b", {"preset": "code"}, 155_232),
    ],
)
def test_parameter_counts_are_the_papers(name, arguments, count):
    model = build(name, num_classes=2, embedding_dim=300, length=50, **arguments)
    left_out = ("embedding.weight", "vote_bias")
    assert sum(p.numel() for n, p in model.named_parameters() if not n.endswith(left_out)) == count


@pytest.mark.parametrize(("name", "arguments"), VARIANTS)
def test_learns_and_ignores_batch_mates(name, arguments):
    model = build(name, **arguments)
    tokens, target = ragged([9, 10, 11, 12] * 6, 12)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(60):  # so that no bias is zero any more
        optimizer.zero_grad()
        model.loss(model(tokens, target), tokens, target).backward()
        optimizer.step()
    with torch.no_grad():
        assert (model.eval()(tokens).scores.argmax(1) == target).float().mean() > 0.8
        lengths = [0, 1, 2, 6, 11, 17]
        tokens, _ = ragged(lengths, 20)
        together = model(tokens).scores
        assert together.shape == (6, 3)
        for row, length in enumerate(lengths):
            torch.testing.assert_close(model(tokens[row, None, :length]).scores[0], together[row])


def test_the_orphan_is_in_the_loss_but_not_in_the_scores():
    model, (tokens, target) = build("capsule-b", negative_weight=0.25).eval(), ragged([9] * 6, 9)
    for branch in model.branches:
        branch.classes.weight.data *= 4
    out, lengths = model(tokens), model._class_capsules(tokens).norm(dim=-1)
    assert len(out) == 3
    assert out.capsules.shape == (6, 3, 16)
    assert lengths[:, 0].max() > 0.1
    torch.testing.assert_close(out.scores, lengths[:, 1:])
    expected = F.margin_loss(lengths, target + 1, negative_weight=0.25)
    torch.testing.assert_close(model.loss(out, tokens, target), expected)
    with pytest.raises(TorchcapsError, match="orphan"):
        model.loss(out._replace(), tokens, target)


def test_the_other_losses():
    tokens, target = ragged([9] * 6, 9)
    model = build("capsule-a", loss="spread", orphan=False)
    out = model(tokens)
    for progress, margin in ((0, 0.2), (0.1, 0.4), (1, 0.9)):
        expected = F.spread_loss(out.scores, target, margin=margin)
        torch.testing.assert_close(model.loss(out, tokens, target, progress), expected)
    found = build("capsule-a", loss="cross-entropy", orphan=False).loss(out, tokens, target)
    torch.testing.assert_close(found, torch.nn.functional.cross_entropy(out.scores, target))


def test_baselines_give_probabilities():
    tokens, target = ragged([9] * 6, 9)
    model = build("text-cnn")
    out = model(tokens)
    assert out.capsules is None
    torch.testing.assert_close(out.scores.sum(1), torch.ones(6))
    expected = -out.scores[range(6), target].log().mean()
    torch.testing.assert_close(model.loss(out, tokens, target), expected)
    halves = out._replace(scores=torch.full((6, 3), 0.5))
    several = build("text-cnn", multi_label=True).loss(halves, tokens, torch.rand(6, 3) < 0.5)
    assert several.item() == pytest.approx(3 * math.log(2), abs=1e-5)


def test_trace_shows_the_couplings_that_were_used():
    model, (tokens, _) = build("capsule-a").eval(), ragged([9, 4], 9)
    seen = []
    layer = model.branches[0].classes
    layer.register_forward_hook(lambda _, inputs, out: seen.append((*inputs, out)))
    model(tokens)
    ((children, mask, parents),) = seen
    couplings = model.trace(tokens).couplings
    assert [len(couplings[f"branches.0.{name}"]) for name in ("conv", "classes")] == [3, 3]
    votes = torch.einsum("bid,jed->bije", children.flatten(1, 2), layer.weight)
    total = (couplings["branches.0.classes"][-1][..., None] * votes).sum(1)
    total = total / (4 * mask.sum(1)).sqrt()[:, None, None]
    torch.testing.assert_close(F.squash(total, constant=0.5), parents)


@pytest.mark.parametrize("mode", ["tuned", "frozen", "random"])
def test_word_vectors(mode):
    model = build("text-cnn", embeddings=mode, fixed_words=5)
    vectors, found = 3 * torch.randn(31, 16).sign(), torch.arange(31) > 2
    model.load_vectors(vectors, found)
    table = model.embedding(torch.arange(31)[None])[0]
    assert not table[0].any()
    assert torch.allclose(table[3:], vectors[3:] / 6) == (mode != "random")
    assert model.embedding.weight.requires_grad == (mode != "frozen")
    assert len(model.embedding.weight) == 26


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("arguments", [{}, {"preset": "paper", "length": 20}])
def test_capsules_start_alive(arguments, loaded):
    model = build("capsule-a", vocab_size=500, **arguments)
    if loaded:
        model.load_vectors(40 * torch.randn(500, 16), torch.ones(500, dtype=torch.bool))
    assert 0.005 < model(torch.randint(1, 500, (8, 20))).scores.mean() < 0.7


def test_only_some_variants_fix_the_length():
    def length(**arguments):
        spec = ModelSpec.resolve("capsule-b", arguments).with_derived([3, 9], multi_label=False)
        return spec.arguments["length"]

    assert length() is None
    assert length(shared=False) == length(preset="code") == 9
    assert length(preset="paper", length=5) == 5


@pytest.mark.parametrize("name", NAMES)
def test_bad_input(name):
    with pytest.raises(TorchcapsError, match="from 0 to 30; got 0 to 31"):
        build(name)(torch.tensor([[0, 31]]))
    with pytest.raises(TorchcapsError, match=r"int64 \(batch, tokens\); got torch.float32"):
        build(name)(torch.ones(2, 3))
    with pytest.raises(TorchcapsError, match="needs the argument vocab_size"):
        create_model(name)


def test_the_code_preset_starts_its_ngrams_as_tensorflow_does():
    model = create_model("capsule-a", vocab_size=9, embedding_dim=300, preset="code")
    assert model.branches[0].ngrams.weight.abs().max().item() == pytest.approx(0.0142, abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_unit_vectors_keep_their_directions_and_share_a_length(name):
    model = create_model(name, vocab_size=4, embedding_dim=2, unit_vectors=True)
    vectors = torch.tensor([[0.0, 0], [0, 0], [30, 0], [0, -0.1]])
    model.load_vectors(vectors, vectors.any(1))
    expected = torch.tensor([[1.0, 0], [0, -1]]) * 0.5 * math.sqrt(2)
    torch.testing.assert_close(model.embedding.weight[2:], expected)
