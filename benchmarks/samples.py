"""Large and unusual slides, made from the colon slide. Each is kept in the work folder."""

from pathlib import Path

import numpy as np

COLON, GASTRIC = "colon-adenocarcinoma.tiff", "gastric-biopsy.tiff"
_SIDE_PX = 256


def pixels(path: Path):
    from tira_engine.slides.opening import open_slide
    from tira_engine.slides.slide import Box

    with open_slide(path) as slide:
        return slide.read(0, Box(0, 0, slide.size.width_px, slide.size.height_px))


def made(path: Path, write) -> Path:
    from tira_engine.storage.files import writing

    if not path.exists():
        with writing(path) as draft:
            write(draft)
    return path


def resection(slides: Path, work: Path) -> Path:
    """The slide in mirror images, to about 14,000 tiles."""
    from napari_tira.demo.synthetic import write_slide

    def write(path: Path) -> None:
        rgb = pixels(slides / COLON)
        margins = [(0, round(0.65 * rgb.shape[0])), (0, rgb.shape[1]), (0, 0)]
        write_slide(np.pad(rgb, margins, "symmetric"), path)

    return made(work / "resection.tiff", write)


def repeated(
    slides: Path, path: Path, size_px: tuple[int, int], zoom: int = 1, across=None
) -> Path:
    """An Aperio pyramid of any size: 4,096 px of tumor again and again, and glass past `across`."""
    import imagecodecs
    import tifffile
    from PIL import Image

    def write(draft: Path) -> None:
        patch = Image.fromarray(pixels(slides / COLON)[1500:5596, 2500:6596])
        glass = imagecodecs.jpeg8_encode(np.full((_SIDE_PX, _SIDE_PX, 3), 244, np.uint8))
        about = f"Aperio Image Library v12\r\n|AppMag = {20 * zoom}|MPP = {0.5 / zoom}"
        with tifffile.TiffWriter(draft, bigtiff=True) as tiff:
            for step in (1, 4, 16, 32):
                side_px = 4096 * zoom // step
                rgb = np.tile(
                    patch.resize((side_px, side_px)), (1 + (side_px < _SIDE_PX),) * 2 + (1,)
                )
                count = len(rgb) // _SIDE_PX
                blocks = rgb.reshape(count, _SIDE_PX, count, _SIDE_PX, 3).swapaxes(1, 2).copy()
                coded = [
                    [imagecodecs.jpeg8_encode(block, level=70) for block in row] for row in blocks
                ]
                width, height = (side // step for side in size_px)
                places = np.ndindex(-(-height // _SIDE_PX), -(-width // _SIDE_PX))
                limit = (across or size_px[0]) / step / _SIDE_PX
                tiff.write(
                    (coded[r % count][c % count] if c < limit else glass for r, c in places),
                    shape=(height, width, 3),
                    dtype="uint8",
                    tile=(_SIDE_PX, _SIDE_PX),
                    compression="jpeg",
                    photometric="ycbcr",
                    description=about,
                    metadata=None,
                )
                if step == 1:
                    tiff.write(np.asarray(patch.reduce(8)), description=about, metadata=None)

    return made(path, write)


def huge(slides: Path, work: Path) -> Path:
    """100,000 x 80,000 px, half of it tissue: 80,000 tiles."""
    return repeated(slides, work / "huge.svs", (100_003, 80_001), across=50_000)
