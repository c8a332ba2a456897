"""Encoders that take four tiles in one pass."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from helpers import damage, write_pyramid, write_svs, write_tiff
from PIL import Image, ImageDraw, ImageFilter

from tira_engine import Augmentation, EmbedOptions, Region, TiraError, embed
from tira_engine.bags import views
from tira_engine.bags.subset import restrict
from tira_engine.core.errors import NotAssessableError
from tira_engine.encoders.balance import balanced
from tira_engine.encoders.network import load_network
from tira_engine.encoders.weights import locate_weights
from tira_engine.slides.quality import Flaw
from tira_engine.training.store import seeded_draw

EXACT = EmbedOptions(precision="exact")


def by_place(bag):
    return dict(zip(map(tuple, bag.tiling.xy_px.tolist()), bag.features, strict=True))


def save_images(folder, *images):
    folder.mkdir()
    for number, rgb in enumerate(images):
        Image.fromarray(rgb).save(folder / f"{number}.png")
    return folder


@torch.no_grad()
def test_each_tile_is_pooled_from_its_own_tokens_at_two_depths(field_files, field_encoder, scene):
    field, trunk = torch.tensor(scene[None, 1500:1948:2, 1500:1948:2]), field_files[2]
    pixels = balanced(field.permute(0, 3, 1, 2).float()) / 255
    mean, std = (
        torch.tensor(one)[:, None, None] for one in (field_encoder.mean, field_encoder.std)
    )
    tokens, depths = trunk._pos_embed(trunk.patch_embed((pixels - mean) / std)), []
    for block in trunk.blocks:
        depths.append(trunk.norm(tokens := block(tokens))[0, 1:].view(16, 16, -1).numpy())
    found = load_network(field_encoder, locate_weights(field_encoder))(field).view(4, -1).numpy()
    for place, (top, left) in enumerate([(0, 0), (0, 8), (8, 0), (8, 8)]):
        own = [depth[top : top + 8, left : left + 8] for depth in (depths[0], depths[2])]
        expected = np.hstack([part for one in own for part in (one.mean((0, 1)), one.std((0, 1)))])
        assert found[place] == pytest.approx(expected, abs=1e-4)


def test_balancing_takes_out_a_cast_and_a_gamma_but_leaves_glass_white(scene):
    field = torch.tensor(scene[None, 1500:1724, 1500:1724]).permute(0, 3, 1, 2).float()
    cast = field * torch.tensor([1, 0.93, 0.82])[:, None, None]
    for changed in (cast, 255 * (field / 255) ** 1.3):
        left = (balanced(changed) - balanced(field)).abs().mean()
        assert left < 0.2 * (changed - field).abs().mean()
    glass = 215 + torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    assert balanced(glass).mean() > 240


def test_a_slide_keeps_its_tiles_and_needs_a_quarter_of_the_passes(
    slide, slide_bag, field_encoder, encoded
):
    bag = embed(slide, field_encoder.name, EXACT)
    assert np.array_equal(bag.tiling.xy_px, slide_bag.tiling.xy_px)
    assert (bag.recipe.tile_um, bag.recipe.mpp) == (112, 1)
    assert (
        sum(encoded) == len(np.unique(bag.tiling.xy_px // 448, axis=0)) < 0.32 * len(bag.features)
    )


def test_a_tiles_features_do_not_depend_on_the_region_the_sample_or_the_cache(slide, field_encoder):
    cut = Region((shapely.box(0, 0, 2016, 3500),))
    parts = [replace(EXACT, region=cut), replace(EXACT, max_tiles=41)]
    bags = [embed(slide, field_encoder.name, options) for options in (*parts, EXACT)]
    whole = embed(slide, field_encoder.name, replace(EXACT, use_cache=False))
    for bag in bags:
        expected = [by_place(whole)[place] for place in by_place(bag)]
        assert bag.features == pytest.approx(np.array(expected), abs=1e-5)
    assert np.array_equal(restrict(whole, parts[1]).tiling.xy_px, bags[1].tiling.xy_px)
    assert len(set(bags[1].field_numbers())) < 16


def test_a_field_on_a_slide_and_the_same_pixels_as_an_image_agree(scene, field_encoder, tmp_path):
    rgb = scene[1344:1792, 1344:1792]
    on_slide = embed(
        write_tiff(tmp_path / "a.tif", np.tile(rgb, (2, 2, 1))), field_encoder.name, EXACT
    )
    loose = embed(save_images(tmp_path / "b", rgb), field_encoder.name, replace(EXACT, mpp=0.5))
    assert on_slide.features[[0, 1, 4, 5]] == pytest.approx(loose.features, abs=1e-4)


def test_the_last_row_and_column_of_an_odd_grid_are_embedded(scene, field_encoder, tmp_path):
    path = write_tiff(tmp_path / "a.tif", scene[1200:2330, 1200:1880])
    assert embed(path, field_encoder.name).tiling.count == 5 * 3


@pytest.mark.parametrize("flaw", [Flaw.INK, Flaw.BLUR])
def test_a_flawed_tile_is_left_out_alone_and_does_not_reach_its_neighbors(
    scene, field_encoder, tmp_path, flaw
):
    bags, box = [], (1344, 1344, 1568, 1568)
    for color, radius in (((20, 130, 90), 4), ((25, 50, 175), 5)):
        image = Image.fromarray(scene)
        if flaw == Flaw.INK:
            ImageDraw.Draw(image).rectangle((1360, 1360, 1550, 1550), fill=color)
        else:
            image.paste(image.crop(box).filter(ImageFilter.GaussianBlur(radius)), box)
        path = write_tiff(tmp_path / f"{radius}.tif", np.asarray(image))
        bags.append(embed(path, field_encoder.name, EXACT))
        assert bags[-1].tiling.flawed.tolist() == [[1344, 1344, flaw]]
    assert bags[0].features == pytest.approx(bags[1].features, abs=0.01)


def test_damage_costs_tiles_and_not_whole_fields(scene, field_encoder, tmp_path):
    path = write_svs(tmp_path / "a.svs", scene)
    damage(path, [6 * 17 + 6])
    expected = [[x, y, Flaw.DAMAGE] for y in (1344, 1568) for x in (1344, 1568)]
    assert embed(path, field_encoder.name).tiling.flawed.tolist() == expected
    damage(path, [8 * 17 + 8])
    assert len(embed(path, field_encoder.name).tiling.flawed) == 8


def test_a_scan_at_10x_is_fine_enough_and_one_at_5x_is_not(scene, field_encoder, tmp_path):
    def scan(step):
        rgb = np.asarray(Image.fromarray(scene).reduce(step))
        return write_pyramid(tmp_path / f"{step}.tif", rgb, 0.5 * step)

    assert not len(embed(scan(2), field_encoder.name).tiling.flawed)
    with pytest.raises(NotAssessableError, match="too coarse"):
        embed(scan(4), field_encoder.name)


@pytest.mark.parametrize("fields", [False, True])
@pytest.mark.parametrize(
    ("height", "width", "mpp", "tiles"),
    [
        (224, 224, None, 1),
        (150, 150, 0.5, 1),
        (224, 224, 1.14, 4),
        (224, 224, 0.98, 4),
        (768, 500, 0.5, 6),
    ],
)
def test_a_tile_image_yields_all_of_its_tiles(
    scene, encoder, field_encoder, tmp_path, fields, height, width, mpp, tiles
):
    folder = save_images(tmp_path / "a", scene[1400:, 1400:][:height, :width])
    bag = embed(folder, (field_encoder if fields else encoder).name, EmbedOptions(mpp=mpp))
    assert (bag.tiling.files, bag.tiling.is_partial) == (("0.png",) * tiles, False)
    assert len(np.unique(bag.features, axis=0)) == tiles


def test_max_tiles_counts_tiles_and_not_images(scene, field_encoder, tmp_path):
    folder = save_images(
        tmp_path / "a", *(scene[y : y + 448, 1400:1848] for y in range(900, 1900, 200))
    )
    tiling = embed(folder, field_encoder.name, EmbedOptions(mpp=0.5, max_tiles=6)).tiling
    assert (tiling.count, tiling.total, len(set(tiling.files))) == (6, 20, 2)


def test_a_slide_is_not_taken_for_a_tile_image(scene, field_encoder, tmp_path):
    with pytest.raises(TiraError, match="is a whole slide"):
        embed(save_images(tmp_path / "a", scene[:300]), field_encoder.name, EmbedOptions(mpp=1))


def test_a_turned_view_still_belongs_to_its_tile():
    class Brightness:
        def encode(self, fields):
            return (rgb.reshape(2, 112, 2, 112, 3).mean((1, 3, 4)).ravel() for rgb in fields)

    rgb = np.kron([[40, 100], [160, 220]], np.ones((112, 112)))[..., None].repeat(3, 2)
    fields = views.Fields(lambda _: rgb.astype(np.uint8), 2, np.array([0, 1, 3, 6, 7]), 2)
    found = views.embed_views(Brightness(), fields, "a", Augmentation(12), lambda _: None)[..., 0]
    assert found.shape == (12, 5)
    assert (np.diff(found[:, :3]) > 0).all()
    assert (found[:, 3] < found[:, 4]).all()


def test_bags_of_one_size_hold_as_many_fields_however_many_a_patient_has():
    for count in (5, 100):
        fields = np.arange(count).repeat(4)
        assert len(set(fields[seeded_draw(fields, 20, 0, "a")])) == 5
