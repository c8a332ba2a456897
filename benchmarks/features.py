"""Slide to features against LazySlide, with the same weights and the same tiles.

Each side finds the tissue, and then reads and embeds our sample of tiles. Importing, loading the
network and a first few tiles are left out of both.
"""

from pathlib import Path

import numpy as np
from harness import apart, seconds
from samples import COLON, made

_TILES = {"dinov2-small-b8": 768, "dinov2-small": 768, "uni2": 32}
PEER_SETTINGS = {"defaults": {}, "bf16, batches of 8": {"amp": "bfloat16", "batch_size": 8}}


def weights_folder(encoder: str, work: Path) -> Path | None:
    """Random weights in UNI2-h's shape. They show its speed, and nothing of its fidelity."""
    import torch

    from tira_engine.encoders.network import TileNetwork
    from tira_engine.encoders.registry import ENCODERS

    def write(path: Path) -> None:
        with torch.device("meta"):
            blank = TileNetwork(ENCODERS[encoder]).trunk.state_dict()
        torch.manual_seed(0)
        filled = {key: 0.02 * torch.randn(tensor.shape) for key, tensor in blank.items()}
        gains = [key for key in filled if "norm" in key and key.endswith("weight")]
        with path.open("wb") as file:
            torch.save(filled | {key: 1 + filled[key] for key in gains}, file)

    return made(work / "uni2" / "pytorch_model.bin", write).parent if encoder == "uni2" else None


def ours(slide: str, encoder: str, folder: str | None, tiles: int | None, saved: str) -> dict:
    from tira_engine import EmbedOptions, embed

    def run(count: int | None):
        options = EmbedOptions(
            max_tiles=count, use_cache=False, encoder_dir=folder and Path(folder)
        )
        return embed(slide, encoder, options)

    first_s, bags = seconds(lambda: run(12)), []
    spent_s = seconds(lambda: bags.append(run(tiles)))
    np.savez(
        saved, xy=bags[0].tiling.xy_px, tile_px=bags[0].tiling.tile_px, features=bags[0].features
    )
    return {
        "s": spent_s,
        "tiles": len(bags[0].features),
        "as": bags[0].precision,
        "first_s": first_s,
    }


def peer(slide: str, encoder: str, folder: str | None, saved: str, settings: dict) -> dict:
    import lazyslide as zs
    import torch
    from wsidata.io import add_tiles

    from tira_engine.encoders.network import load_network
    from tira_engine.encoders.registry import ENCODERS
    from tira_engine.encoders.weights import locate_weights

    network = load_network(ENCODERS[encoder], locate_weights(ENCODERS[encoder], folder))
    if "amp" in settings:
        settings |= {"amp": True, "autocast_dtype": getattr(torch, settings["amp"])}
    found = []

    def run(xy) -> None:
        wsi = zs.open_wsi(slide)
        zs.pp.find_tissues(wsi)
        zs.pp.tile_tissues(wsi, int(theirs["tile_px"]), mpp=wsi.properties.mpp)
        add_tiles(wsi, "tiles", xy, wsi.tile_spec("tiles"), np.zeros(len(xy), int))
        options = {"transform": as_tensor, "pbar": False, "return_features": True, **settings}
        found.append(zs.tl.feature_extraction(wsi, network, **options))

    theirs = np.load(saved)
    run(theirs["xy"][:2])
    spent_s = seconds(lambda: run(theirs["xy"]))
    cosine = torch.cosine_similarity(torch.tensor(found[-1]), torch.tensor(theirs["features"]))
    return {"s": spent_s, "cosine": cosine.mean().item()}


def as_tensor(rgb):
    import torch
    from PIL import Image

    return torch.tensor(np.asarray(Image.fromarray(np.asarray(rgb)).resize((224, 224))))


def compare(slide: Path, encoder: str, tiles: int | None, work: Path, settings: dict) -> None:
    folder, saved = weights_folder(encoder, work), work / "features.npz"
    tira = apart(ours, slide, encoder, folder, tiles, saved)
    print(
        f"{encoder}, {slide.name}, {tira['tiles']} tiles in {tira['as']}: "
        f"{tira['tiles'] / tira['s']:.1f} tiles/s, {tira['peak_mb']} MB; "
        f"{tira['first_s']:.1f} s to load, tune and embed the first 12",
        flush=True,
    )
    for name, chosen in settings.items():
        lazy = apart(peer, slide, encoder, folder, saved, chosen, peer="lazyslide")
        print(
            f"  {lazy['s'] / tira['s']:.1f} times LazySlide with {name} "
            f"({tira['tiles'] / lazy['s']:.2f} tiles/s, cosine {lazy['cosine']:.4f})",
            flush=True,
        )


def main(slides: Path, work: Path) -> None:
    for encoder, tiles in _TILES.items():
        compare(slides / COLON, encoder, tiles, work, PEER_SETTINGS)
