import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter

from fsbench.data import augment


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.rand(64, 3, 21, 21, dtype=torch.float64)


def test_crop_and_its_gradient_equal_grid_sample(images):
    scale = (torch.rand(64, 2, dtype=torch.float64) * 3 - 1.5).requires_grad_()
    shift = (torch.rand(64, 2, dtype=torch.float64) - 0.5).requires_grad_()
    affine = torch.cat([torch.diag_embed(scale), shift[..., None]], dim=2)
    expected = F.grid_sample(images, F.affine_grid(affine, (64, 3, 16, 16), True), align_corners=True)
    views = augment.crop(images, scale, shift, 16)
    torch.testing.assert_close(views, expected)
    gradients = (torch.autograd.grad(view.square().sum(), [scale, shift]) for view in (views, expected))
    torch.testing.assert_close(*gradients)


def test_shift_is_a_crop_of_the_padded_image_at_every_offset(images):
    image, padded = images[:1].expand(600, -1, -1, -1), F.pad(images[0], (2, 2, 2, 2))
    crops = torch.stack([padded[:, y : y + 21, x : x + 21] for y in range(5) for x in range(5)])
    candidates = torch.cat([crops, crops.flip(3)]).flatten(1)
    distances, nearest = torch.cdist(augment.augment(image, "shift", True, 21).flatten(1), candidates).min(1)
    assert distances.max() < 1e-5
    assert len(nearest.unique()) == 50


def test_none_without_flip_changes_nothing(images):
    torch.testing.assert_close(augment.augment(images, "none", False, 21), images)


@pytest.mark.parametrize("kind", ["shift", "crop", "standard", "strong"])
def test_an_unflipped_dataset_is_never_mirrored(kind):
    torch.manual_seed(0)
    ramp = torch.linspace(0.2, 0.6, 21).expand(200, 3, 21, 21)

    def mirrored(flip):
        views = augment.augment(ramp, kind, flip, 16)
        assert views.shape == (200, 3, 16, 16)
        assert 0 <= views.min() <= views.max() <= 1 + 1e-6
        return (views[:, 0, 8, 4] > views[:, 0, 8, 11]).float().mean()

    assert mirrored(False) == 0
    assert 0.35 < mirrored(True) < 0.65


def test_random_boxes_lie_inside_the_image_with_the_stated_area_and_shape():
    torch.manual_seed(0)
    scale, shift = augment.random_boxes(torch.empty(5000, 1))
    area, ratio = scale.prod(1), scale[:, 0] / scale[:, 1]
    assert (scale + shift.abs()).max() <= 1 + 1e-6
    assert [area.min(), area.mean(), area.max()] == pytest.approx([0.2, 0.6, 1.0], abs=0.01)
    assert [ratio.min(), ratio.max()] == pytest.approx([3 / 4, 4 / 3], abs=0.01)


def test_recolour_equals_torchvision_given_the_same_factors(images, monkeypatch):
    from torchvision.transforms.v2 import functional as vision

    images, factors = 0.3 + 0.3 * images, iter([0.0, 0.2, -0.3, 0.25, 1.0, 0.0])
    monkeypatch.setattr(augment, "_uniform", lambda x, *_: x.new_full((len(x), 1, 1), next(factors)))
    expected = vision.adjust_saturation(
        vision.adjust_contrast(vision.adjust_brightness(images, 1.2), 0.7), 1.25
    )
    torch.testing.assert_close(augment.recolour(images, 0.1, 1, 0), expected, atol=1e-3, rtol=0)


def test_grey_images_have_equal_channels(images):
    grey = augment.recolour(images, hue=0.1, probability=1, grey=1)
    torch.testing.assert_close(grey, grey[:, :1].expand_as(grey))


def test_blur_is_gaussian(monkeypatch):
    image, draws = torch.rand(1, 3, 224, 224, dtype=torch.float64), iter([0.0, 1.5])
    monkeypatch.setattr(augment, "_uniform", lambda x, *_: x.new_full((1, 1, 1), next(draws)))
    blurred = augment._apply(augment._blurring(image).expand(-1, 2, -1, -1), image)
    expected = torch.from_numpy(gaussian_filter(image.numpy(), (0, 0, 1.5, 1.5), truncate=8))
    torch.testing.assert_close(blurred[..., 12:-12, 12:-12], expected[..., 12:-12, 12:-12])
