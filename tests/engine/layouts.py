"""Writers that store one scene in the many ways that slides are stored."""

import struct

import imagecodecs
import numpy as np
import pydicom
import tifffile
import zarr
from helpers import TILE_PX, write_dicom, write_tiff
from PIL import Image, ImageCms, ImageFilter

RED, GREEN, BLUE = -16776961, 16711935, 65535


def blurred(rgb, radius_px=1):
    return np.asarray(Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(radius_px)))


def planar(rgb, order=(0, 1, 2)):
    return np.moveaxis(rgb[..., list(order)], -1, 0)


def in_bits(rgb, bits):
    return np.rint(rgb / 255 * (2**bits - 1)).astype(np.uint16)


def stack(rgb):
    """Four focal planes, of which the third is sharp."""
    return np.stack([blurred(rgb, 3), blurred(rgb), rgb, blurred(rgb, 0.7)])


def write_ome(path, pixels, axes, **metadata):
    metadata = {"axes": axes, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5} | metadata
    photometric = "rgb" if "S" in axes else "minisblack"
    return write_tiff(path, pixels, None, ome=True, photometric=photometric, metadata=metadata)


def write_pages(path, planes):
    for plane in planes:
        write_tiff(path, plane, append=True)
    return path


def write_ome_files(path, rgb):
    """A file for each channel, blue first. `path` is the first of them."""
    paths = [path, *(path.with_name(f"{name}.ome.tif") for name in ("green", "red"))]
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{one.name}">urn:uuid:{c}</UUID></TiffData>'
        for c, one in enumerate(paths)
    )
    channels = "".join(f'<Channel Color="{color}"/>' for color in (BLUE, GREEN, RED))
    for c, one in enumerate(paths):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{c}"><Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeC="3" '
            f'SizeX="{rgb.shape[1]}" SizeY="{len(rgb)}" SizeZ="1" SizeT="1" PhysicalSizeX="0.5" '
            f'PhysicalSizeY="0.5">{channels}{planes}</Pixels></Image></OME>'
        )
        write_tiff(one, rgb[..., 2 - c], photometric="minisblack", description=xml, metadata=None)
    return path


def write_zarr(path, pixels, axes, version="0.4", mpp=(0.5, 0.5), omero=None, **options):
    """Two levels, in chunks of 256 px that each hold one channel."""
    group = zarr.create_group(path, zarr_format=3 if version == "0.5" else 2)
    datasets = []
    for step in (1, 4):
        level = pixels[tuple(slice(None, None, step if a in "xy" else 1) for a in axes)]
        chunks = [256 if axis in "xy" else 1 for axis in axes]
        group.create_array(f"s{step}", data=level, **{"chunks": tuple(chunks)} | options)
        scale = [{"x": mpp[0] * step, "y": mpp[1] * step}.get(axis, 1) for axis in axes]
        transforms = [{"type": "scale", "scale": scale}]
        datasets.append({"path": f"s{step}", "coordinateTransformations": transforms})
    kinds = {"c": {"type": "channel"}, "t": {"type": "time"}}
    described = [{"name": a} | kinds.get(a, {"type": "space", "unit": "micrometer"}) for a in axes]
    attributes = {"multiscales": [{"axes": described, "datasets": datasets}]}
    attributes |= {"omero": {"channels": omero}} if omero else {}
    group.attrs.update(
        {"ome": attributes | {"version": version}} if version == "0.5" else attributes
    )
    return path


def write_bioformats2raw(path, rgb):
    """A label, and then a 12-bit scan whose channels only the OME-XML names."""
    zarr.create_group(path, zarr_format=2, attributes={"bioformats2raw.layout": 3})
    zarr.create_group(path / "OME", zarr_format=2)
    made_up = [{"color": color} for color in ("FF0000", "00FF00", "0000FF")]
    nested = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    xml = tifffile.OmeXml()
    for number, (pixels, mpp) in enumerate([(rgb[:64, :64], 20), (rgb, 0.5)]):
        pixels = planar(in_bits(pixels, 12), (2, 1, 0))
        big_endian = pixels[None, :, None].astype(">u2")
        write_zarr(path / str(number), big_endian, "tczyx", "0.4", (mpp, mpp), made_up, **nested)
        stated = {"SignificantBits": 12, "Channel": {"Name": ["Blue", "Green", "Red"]}}
        xml.addimage("uint16", pixels.shape, (3, 1, 1, *pixels.shape[1:], 1), axes="CYX", **stated)
    (path / "OME" / "METADATA.ome.xml").write_text(xml.tostring(), "utf-8")
    return path


def with_profile(rgb, gamma=1.5):
    """Other pixels, and the ICC profile under which they look like these."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    curve = srgb.index(b"para") + 8
    profile = srgb[:curve] + struct.pack(">II", 0, int(gamma * 2**16)) + srgb[curve + 8 :]
    shown = rgb / 255
    light = np.where(shown < 0.04045, shown / 12.92, ((shown + 0.055) / 1.055) ** 2.4)
    return np.rint(255 * light ** (1 / gamma)).astype(np.uint8), profile


def write_sparse(path, rgb, is_stored, **options):
    """Only the tiles for which `is_stored(row, col)` holds."""
    write_tiff(path, rgb, metadata=None, compression="zlib", **options)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        page = tiff.pages[-1]
        flags = [is_stored(*place) for place in np.ndindex(page.chunked[:2])]
        page.tags["TileByteCounts"].overwrite(np.multiply(page.databytecounts, flags).tolist())
    return path


def write_compressed_dicom(path, rgb, photometric, codec):
    """`codec` is 'jpeg', 'jpeg 2000', or 'aperio' for YCbCr that no JPEG 2000 decoder undoes."""
    data = pydicom.dcmread(write_dicom(path, rgb))
    frames = data.pixel_array.reshape(-1, TILE_PX, TILE_PX, 3)
    if codec == "aperio":
        frames = [np.asarray(Image.fromarray(frame).convert("YCbCr")) for frame in frames]
    if codec == "jpeg":
        streams = [imagecodecs.jpeg8_encode(frame, 95, subsampling="422") for frame in frames]
    else:
        options = {"codecformat": "j2k", "mct": codec != "aperio", "reversible": False}
        streams = [imagecodecs.jpeg2k_encode(frame, 60, **options) for frame in frames]
    syntax = pydicom.uid.JPEGBaseline8Bit if codec == "jpeg" else pydicom.uid.JPEG2000
    data.file_meta.TransferSyntaxUID, data.PhotometricInterpretation = syntax, photometric
    data.PixelData = pydicom.encaps.encapsulate([bytes(stream) for stream in streams])
    data["PixelData"].VR = "OB"
    data.save_as(path, enforce_file_format=True)
    return path
