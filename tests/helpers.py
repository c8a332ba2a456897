"""Stand-ins and builders that the tests share."""

import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pydicom
import tifffile
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from typer.testing import CliRunner

from napari_tira.cli import app
from tira_engine.bags.bag import Bag, Tiling
from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.encoders.augment import EOSIN, HEMATOXYLIN
from tira_engine.encoders.registry import EncoderSpec, WeightFile
from tira_engine.storage.files import sha256
from tira_engine.training import ensemble

TILE_PX = 224
STAND_IN = "stand-in"
TINY_VIT = {"depth": 1, "embed_dim": 24, "num_heads": 2}


def tira(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def train(*arguments, **options):
    """Training without its two plots, which take longer than a test's tiny model."""
    return ensemble.train(*arguments, plots=False, **options)


def unpacked(name, folder):
    """One of the examples of what earlier releases stored."""
    with zipfile.ZipFile(Path(__file__).parent / "stored" / f"{name}.zip") as archive:
        archive.extractall(folder)
    return folder


def read_csv(path):
    return pd.read_csv(path, dtype={"slide": str, "notes": str})


def as_transformers(state):
    """timm's weights under the names of a DINOv2 file, written apart from the loader's table."""
    saved = {
        "embeddings.cls_token": state["cls_token"],
        "embeddings.mask_token": state["cls_token"][0] * 0,
        "embeddings.position_embeddings": state["pos_embed"],
    }
    for part in ("weight", "bias"):
        saved[f"embeddings.patch_embeddings.projection.{part}"] = state[f"patch_embed.proj.{part}"]
        saved[f"layernorm.{part}"] = state[f"norm.{part}"]
        for block in {key.split(".")[1] for key in state if key.startswith("blocks.")}:
            ours, theirs = f"blocks.{block}", f"encoder.layer.{block}"
            thirds = state[f"{ours}.attn.qkv.{part}"].chunk(3)
            for name, third in zip(("query", "key", "value"), thirds, strict=True):
                saved[f"{theirs}.attention.attention.{name}.{part}"] = third
            saved[f"{theirs}.attention.output.dense.{part}"] = state[f"{ours}.attn.proj.{part}"]
            for name in ("norm1", "norm2", "mlp.fc1", "mlp.fc2"):
                saved[f"{theirs}.{name}.{part}"] = state[f"{ours}.{name}.{part}"]
            for number in "12":
                saved[f"{theirs}.layer_scale{number}.lambda1"] = state[f"{ours}.ls{number}.gamma"]
    return {key: tensor.clone() for key, tensor in saved.items()}


def stand_in_encoder(folder, name=STAND_IN, depth=1):
    """A tiny ViT with random weights: it runs the whole pipeline in a moment."""
    arguments = TINY_VIT | {"depth": depth}
    torch.manual_seed(0)
    trunk = timm.create_model(
        "vit_small_patch14_dinov2", img_size=224, init_values=0.5, **arguments
    )
    file = folder / f"{name}.safetensors"
    save_file(as_transformers(trunk.state_dict()), file)
    spec = EncoderSpec(
        name=name,
        licence="none",
        weights=WeightFile("nobody/stand-in", "0" * 40, file.name, sha256(file)),
        architecture="vit_small_patch14_dinov2",
        arguments=arguments,
        pooling="patch mean and sd",
        width=48,
    )
    return spec, trunk.eval()


def write_tiff(path, rgb, mpp=0.5, **options):
    if mpp:
        options |= {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, rgb, **({"tile": (256, 256), "photometric": "rgb"} | options))
    return path


def write_pyramid(path, rgb, mpp, steps=(1, 4), **options):
    image = Image.fromarray(rgb)
    for step in steps:
        level = np.asarray(image.resize([round(side / step) for side in image.size]))
        kind = {"append": True, "subfiletype": int(step > 1), "metadata": None}
        write_tiff(path, level, mpp * step, **kind, **options)
    return path


def write_svs(path, rgb, fields="|AppMag = 20|MPP = 0.5", compression="jpeg"):
    """A pyramid that OpenSlide takes for Aperio's, with a pure green label image."""
    header = f"Aperio Image Library v12\r\n{rgb.shape[1]}x{rgb.shape[0]} (256x256) JPEG/RGB{fields}"
    tiled = {"tile": (256, 256), "compression": compression, "metadata": None}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(rgb, description=header, **tiled)
        tiff.write(rgb[::16, ::16], description=header, metadata=None)
        tiff.write(rgb[::4, ::4], description=header, **tiled)
        label = np.full((200, 200, 3), (0, 255, 0), np.uint8)
        tiff.write(label, description="Aperio\r\nlabel 200x200", subfiletype=1, metadata=None)
    return path


def damage(path, tiles, page=0):
    with tifffile.TiffFile(path) as tiff:
        spans = [
            (tiff.pages[page].dataoffsets[i], tiff.pages[page].databytecounts[i]) for i in tiles
        ]
    with path.open("r+b") as file:
        for offset, count in spans:
            file.seek(offset)
            file.write(bytes(count))


def write_dicom(path, rgb, mpp=0.5):
    """A slide of one uncompressed level, whose sides are multiples of a tile's."""
    data, shared, measures = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    data.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
    data.SeriesInstanceUID = pydicom.uid.generate_uid()
    data.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    data.DimensionOrganizationType = "TILED_FULL"
    data.TotalPixelMatrixRows, data.TotalPixelMatrixColumns = rgb.shape[:2]
    data.TotalPixelMatrixFocalPlanes = 1
    measures.PixelSpacing = [mpp / 1000] * 2
    shared.PixelMeasuresSequence = [measures]
    data.SharedFunctionalGroupsSequence = [shared]
    frames = rgb.reshape(len(rgb) // TILE_PX, TILE_PX, -1, TILE_PX, 3).swapaxes(1, 2)
    data.set_pixel_data(frames.reshape(-1, TILE_PX, TILE_PX, 3), "RGB", 8)
    data.save_as(path, enforce_file_format=True)
    return path


def write_h5(path, attributes=None, **datasets):
    """`attributes` maps a dataset's name, or '/', to its attributes."""
    with h5py.File(path, "w") as file:
        file.update(datasets)
        for name, values in (attributes or {}).items():
            file[name].attrs.update(values)
    return path


def as_ihc(rgb, brown=1.0):
    """The same tissue with its eosin shown as DAB, or with the counterstain alone."""
    amounts = np.log(245 / rgb.clip(1, 245)) @ np.linalg.pinv([HEMATOXYLIN, EOSIN])
    dab = brown * np.array([0.27, 0.57, 0.78])
    return (245 * np.exp(-amounts.clip(0) @ [HEMATOXYLIN, dab])).astype(np.uint8)


def lattice(count, across=10):
    return np.array([(i % across, i // across) for i in range(count)]) * TILE_PX


def bag_of(features, recipe, name="bag", xy_px=None):
    features = np.asarray(features, np.float32)
    xy_px = lattice(len(features)) if xy_px is None else xy_px
    return Bag(name, features, recipe, Tiling(len(features), len(features), xy_px, TILE_PX))


def one_hot(codes):
    return np.eye(len(DEFAULT_TISSUES))[[DEFAULT_TISSUES.index(code) for code in codes]]


def predict_targets(adapter, mean_features):
    """The stage 1 targets, in their own units, from slides' mean feature vectors."""
    standardized = adapter.topology_head(adapter.projector(adapter.residual(mean_features)))
    return standardized * adapter.target_sd + adapter.target_mean
