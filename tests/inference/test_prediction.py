import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import sliding_window_inference

from asfosda import AsfosdaError
from asfosda.inference import windows
from asfosda.inference.prediction import predict
from asfosda.inference.segmentation import segment_scan
from asfosda.models.card import Tiling
from asfosda.models.head import grow_head
from asfosda.models.model import Model, load_model
from asfosda.volumes.grid import Volume, place
from asfosda.volumes.metrics import dice
from asfosda.volumes.phantoms import phantom
from benchmarks.scene import KNOWN
from tests.support import ORIENTATIONS, tiny_card

SCAN, LABEL = phantom(np.random.default_rng(9), "source", (45, 41, 11))


@pytest.fixture(scope="module")
def model(source):
    return load_model(source)


@given(st.sampled_from(ORIENTATIONS))
def test_the_mask_is_the_same_in_world_space_for_every_orientation(model, orientation):
    image = nibabel.Nifti1Image(SCAN.array, SCAN.affine).as_reoriented(nibabel.orientations.axcodes2ornt(orientation))
    mask = segment_scan(model, Volume(np.asarray(image.dataobj), image.affine), KNOWN)
    assert mask.array.shape == image.shape
    np.testing.assert_array_equal(place(mask, SCAN.grid), segment_scan(model, SCAN, KNOWN).array)


def test_the_source_model_finds_its_organs_on_a_grid_it_has_not_seen(model):
    assert dice(segment_scan(model, SCAN, KNOWN).array, LABEL.array, 2).min() > 70


def test_a_grown_head_gives_the_source_models_mask_in_the_new_order(model):
    classes = ["kidney", "spleen", "aorta", "liver"]
    expected = np.array([0, 4, 2])[segment_scan(model, SCAN, KNOWN).array]
    np.testing.assert_array_equal(segment_scan(grow_head(model, classes), SCAN, classes).array, expected)


def test_tiles_agree_with_one_pass(model, monkeypatch):
    image = model.card.preprocessing.prepare(SCAN).image.repeat(1, 1, 2, 2)
    whole = predict(model, image).maps.argmax(0)
    monkeypatch.setattr(windows, "MAX_TILE_VOXELS", 20_000)
    assert (
        np.prod(windows.tile_shape(image.shape[1:], model.card.patch, model.card.tiling.multiple, 20_000))
        <= 20_000
        < image.numel()
    )
    assert (predict(model, image).maps.argmax(0) == whole).float().mean() > 0.98


def test_the_embedding_is_the_bottlenecks_mean_without_padding():
    model, seen = Model.untrained(tiny_card()), []
    model.network.bottleneck.register_forward_hook(lambda _, __, output: seen.append(output))
    prediction = predict(model, torch.rand(1, 4, 16, 8))
    assert prediction.maps.shape == (3, 4, 16, 8)
    assert seen[0].shape == (1, 8, 2, 4, 4)
    torch.testing.assert_close(prediction.embedding, seen[0][0, ..., :2].mean(dim=(1, 2, 3)))


@given(
    st.tuples(*[st.integers(1, 20)] * 3),
    st.sampled_from([0, 0.25, 0.4, 0.5]),
    st.sampled_from(["gaussian", "constant"]),
    st.sampled_from(["constant", "replicate"]),
)
def test_tiling_is_monais(shape, overlap, blend, padding):
    def network(window):  # Depends on the tile, and on the place within it.
        return torch.cat([window - window.mean(), window.cumsum(2).cumsum(4)], dim=1)

    image, patch = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0)), (8, 6, 10)
    ours = windows.tiled(network, image, patch, **Tiling(overlap=overlap, blend=blend, padding=padding).model_dump())
    theirs = sliding_window_inference(image[None], patch, 1, network, overlap, blend, padding_mode=padding)
    torch.testing.assert_close(ours, theirs[0], atol=1e-4, rtol=1e-4)


@given(st.tuples(*[st.integers(1, 70)] * 3), st.integers(1, 60_000))
def test_fitted_tiles_cover_the_image_within_the_limit(shape, voxels):
    sizes, image, patch = [], torch.rand(1, *shape), (8, 16, 16)

    def network(window):
        sizes.append(window.numel())
        return torch.cat([window, -window], dim=1)

    tiling = Tiling(multiple=(2, 8, 8)).model_dump()
    maps = windows.tiled(network, image, patch, lambda outputs: outputs[:1] - outputs[1:], voxels, **tiling)
    torch.testing.assert_close(maps, 2 * image)
    assert max(sizes) <= max(voxels, np.prod(patch))


def test_a_scan_just_over_the_limit_is_not_computed_twice():
    assert np.prod(windows.tile_shape((130, 128, 128), (32, 64, 64), (2, 8, 8))) < 0.6 * 130 * 128 * 128


def test_tiles_shrink_when_memory_runs_out(source):
    model, room = load_model(source), 20_000
    image = model.card.preprocessing.prepare(SCAN).image.repeat(1, 1, 2, 2)
    whole = predict(model, image).maps.argmax(0)

    def allocate(_, inputs):
        if inputs[0].numel() > room:
            raise torch.OutOfMemoryError

    model.network.module.register_forward_pre_hook(allocate)
    assert image.numel() > room
    assert (predict(model, image).maps.argmax(0) == whole).float().mean() > 0.98
    room = 10
    with pytest.raises(AsfosdaError, match="too little free memory"):
        predict(model, image)
