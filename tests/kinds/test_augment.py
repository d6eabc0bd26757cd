import pytest
import torch

from torchcaps import TorchcapsError
from torchcaps.kinds.image.augment import ImageAugmentation
from torchcaps.kinds.image.preprocessing import ImagePreprocessing


def augment(description, images):
    return ImageAugmentation.parse(description)(images, torch.Generator().manual_seed(0))


def test_shift_is_by_whole_pixels_with_zero_fill():
    images = torch.ones(400, 2, 7, 9)
    images[:, :, 3, 4] = 5
    shifted = augment("shift=2", images)
    assert shifted.unique().tolist() == [0, 1, 5]
    assert torch.equal(shifted[:, 0], shifted[:, 1])
    places = {(y - 3, x - 4) for _, y, x in (shifted[:, 0] == 5).nonzero().tolist()}
    assert places == {(y, x) for y in range(-2, 3) for x in range(-2, 3)}


def test_rotation_is_rigid_on_an_oblong_image():
    images = torch.zeros(100, 1, 21, 41)
    images[:, 0, 10, 28] = 1
    turned = augment("rotate=180", images)[:, 0]
    weights = turned / turned.sum((1, 2), keepdim=True)
    down = weights.sum(2) @ (torch.arange(21.0) - 10)
    right = weights.sum(1) @ (torch.arange(41.0) - 20)
    assert (down.hypot(right) - 8).abs().max() < 0.3
    assert down.min() < -7 and down.max() > 7


def test_elastic_bends_smoothly_by_its_amount_on_each_axis():
    places = torch.stack(torch.meshgrid(torch.arange(41.0), torch.arange(81.0), indexing="ij"))
    moves = (augment("elastic=2", places.expand(200, -1, -1, -1)) - places)[..., 5:-5, 5:-5]
    at_knots = moves[..., 5::10, 15::20].abs().amax((0, 2, 3))
    assert at_knots.tolist() == pytest.approx([2, 2], abs=0.02)
    assert moves.diff(dim=2).abs().max() < 1  # No row overtakes its neighbour.
    assert moves.std((2, 3)).min() > 0.3  # It is no mere shift.


def test_unwarped_images_stay_sharp_and_are_still_shifted():
    images = torch.zeros(1000, 1, 9, 9)
    images[..., 4, 4] = 1
    varied = augment("shift=1,rotate=10,unwarped=0.25", images)
    sharp = varied[varied.amax((1, 2, 3)) == 1]
    assert len(sharp) == pytest.approx(250, abs=40) and len(sharp.unique(dim=0)) == 9


def test_scale_stays_within_its_bounds():
    images = torch.zeros(100, 1, 40, 40)
    images[..., 10:30, 10:30] = 1
    sides = augment("scale=0.2", images).sum((1, 2, 3)).sqrt() / 20
    assert 0.78 < sides.min() < 0.85 and 1.15 < sides.max() < 1.22


@pytest.mark.parametrize(("name", "mirrored"), [("flip", 3), ("vflip", 4)])
def test_a_flip_mirrors_about_half(name, mirrored):
    images = torch.arange(8.0).view(2, 4).expand(200, 1, 2, 4)
    first_pixels = augment(name, images)[:, 0, 0, 0]
    assert first_pixels.unique().tolist() == [0, mirrored]
    assert 70 < (first_pixels == mirrored).sum() < 130


@pytest.mark.parametrize("text", ["blur", "", "shift=1.5", "shift=-1", "scale=2", "rotate=x"])
def test_mistakes(text):
    with pytest.raises(TorchcapsError, match="augment="):
        ImageAugmentation.parse(text)


def test_brightness_and_contrast_stay_within_their_bounds():
    images = torch.tensor([0.4, 0.6]).expand(300, 3, 1, 2)
    lifts = augment("brightness=0.25", images) - images
    assert -0.25 <= lifts.min() < -0.23 and 0.23 < lifts.max() <= 0.25
    torch.testing.assert_close(lifts, lifts[:, :1, :, :1].expand_as(lifts))
    stretched = augment("contrast=0.8", images)
    factors = stretched.diff() / 0.2
    assert 0.199 < factors.min() < 0.25 and 1.75 < factors.max() < 1.801
    torch.testing.assert_close(stretched.mean(3), images.mean(3))


def test_light_is_clipped_and_leaves_the_gaps_black():
    varied = augment("brightness=0.5,shift=1", torch.full((100, 1, 3, 3), 0.9))
    assert varied.max() == 1 and varied[:, 0, 1, 1].min() > 0.39
    assert (varied == 0).flatten(1).any(1).sum() > 75


@pytest.mark.parametrize("description", ["shift=3", "rotate=30,scale=0.3"])
@pytest.mark.parametrize(("background", "darkest"), [(1.0, 1), (None, 0)])
def test_gaps_take_a_plain_background(description, background, darkest):
    preprocessing = ImagePreprocessing(channels=1, height=9, width=9, background=background)
    vary = preprocessing.augmentation(description)
    assert vary(torch.ones(20, 1, 9, 9), torch.Generator().manual_seed(0)).min() == darkest
