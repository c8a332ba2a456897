"""Which paths are slides, which files they are made of, and which we must refuse."""

import struct

import numcodecs
import numpy as np
import pydicom
import pytest
import zarr
from helpers import write_dicom, write_pyramid, write_svs, write_tiff
from layouts import planar, write_compressed_dicom, write_ome_files, write_zarr
from PIL import Image

from tira_engine.core.errors import ResolutionError, SlideError
from tira_engine.slides.opening import open_slide
from tira_engine.slides.readers import is_slide, is_whole_slide, slide_files, slide_stem
from tira_engine.slides.resolution import RecordedResolution, resolve
from tira_engine.slides.slide import Box


@pytest.fixture
def patch(scene):
    return scene[1000:1448, 1500:1948]


def touch(path, content=b"1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def refusal(path):
    with pytest.raises(SlideError) as caught:
        open_slide(path)
    return caught.value


def test_slides_are_known_in_any_letter_case_and_with_no_suffix(tmp_path, patch):
    (tmp_path / "series").mkdir()
    (tmp_path / "folder.svs").mkdir()
    dicom = write_dicom(tmp_path / "series" / "1.2.840.7", patch)
    folder = write_zarr(tmp_path / "a.ome.ZARR", planar(patch), "cyx")
    slides = [tmp_path / name for name in ("a.SVS", "a.iSyntax", "a.Tiff")]
    assert all(map(is_slide, [*slides, dicom, dicom.parent, folder]))
    others = [touch(tmp_path / "README"), touch(tmp_path / "a.csv"), tmp_path / "folder.svs"]
    assert not any(map(is_slide, [*others, tmp_path]))
    assert [slide_stem(folder), slide_stem(dicom.parent)] == ["a.ome", "series"]
    for path in (dicom.parent, folder / ".zattrs"):
        with open_slide(path) as slide:
            assert np.array_equal(slide.read(0, Box(0, 0, 448, 448)), patch)
            assert slide.files() == slide_files(path)


@pytest.mark.parametrize(
    ("name", "content", "parts"),
    [
        ("a.mrxs", b"1", ["a/Data0000.dat", "a/Slidedat.ini"]),
        ("a.vsi", b"1", ["_a_/stack1/frame_t.ets"]),
        ("a.dzi", b"1", ["a_files/0/0_0.jpeg"]),
        ("a.vms", b"[Specimen]\nImageFile=x.jpg\nImageFile(1,0)=y.jpg", ["x.jpg", "y.jpg"]),
        ("a.vms", b"\xff damaged", []),
    ],
)
def test_a_slides_own_files_are_listed_without_opening_it(tmp_path, name, content, parts):
    own = [touch(tmp_path / name, content), *(touch(tmp_path / part) for part in parts)]
    touch(tmp_path / "other.jpg")
    assert slide_files(own[0]) == sorted(own)


def test_each_file_of_an_ome_tiff_lists_them_all(tmp_path, patch):
    write_ome_files(tmp_path / "blue.ome.tif", patch)
    files = sorted(tmp_path.iterdir())
    assert [slide_files(file) for file in files] == [files] * 3


def test_a_slide_is_told_from_a_tile_image(tmp_path, scene, patch):
    Image.fromarray(patch).save(tmp_path / "tile.png")
    Image.new("RGB", (5000, 10)).save(tmp_path / "slide.png")
    write_tiff(tmp_path / "tile.tif", patch)
    write_tiff(tmp_path / "tile from a camera.tif", scene[:1200, :1600], None, tile=None)
    write_tiff(tmp_path / "slide.tif", scene[:1200, :1600])
    write_pyramid(tmp_path / "slide of levels.tif", patch, 0.5)
    write_svs(tmp_path / "slide.svs", patch)
    touch(tmp_path / "tile that is damaged.tif")
    for path in tmp_path.iterdir():
        assert is_whole_slide(path) == path.name.startswith("slide"), path.name


def czi(directory_at):
    header = struct.pack("<16sqqii44xq", b"ZISRAWFILE", 512, 512, 1, 0, directory_at)
    return header.ljust(4096, b"\0")


def test_formats_that_we_cannot_read_are_not_called_damaged(tmp_path, patch):
    ventana = [(700, "B", 30, b'<iScan Magnification="20"/>   ', True)]
    stack = pydicom.dcmread(write_dicom(tmp_path / "stack.dcm", patch))
    stack.TotalPixelMatrixFocalPlanes = 2
    stack.save_as(tmp_path / "stack.dcm")
    photograph = pydicom.dcmread(write_dicom(tmp_path / "photograph.dcm", patch))
    photograph.SOPClassUID = pydicom.uid.VLPhotographicImageStorage
    photograph.save_as(tmp_path / "photograph.dcm", enforce_file_format=True)
    zarr.create_array(tmp_path / "bare.zarr", data=patch)
    # A VSI is a TIFF that holds only a preview.
    write_tiff(tmp_path / "a.VSI", patch)
    write_tiff(tmp_path / "a.bif", patch, extratags=ventana)
    touch(tmp_path / "a.czi", czi(directory_at=1024))
    touch(tmp_path / "a.isyntax")
    for path in tmp_path.iterdir():
        error = refusal(path)
        assert (error.code, "not supported" in str(error)) == ("unsupported", True), path.name
        assert "TIFF" in str(error)


def test_such_a_file_is_still_called_cut_short_if_it_is(tmp_path):
    error = refusal(touch(tmp_path / "a.czi", czi(directory_at=10**9)))
    assert (error.code, "cut short" in str(error)) == ("unreadable", True)


def test_an_mrxs_in_capitals_is_to_be_renamed(tmp_path):
    touch(tmp_path / "A" / "Slidedat.ini")
    assert "Rename it" in str(refusal(touch(tmp_path / "A.MRXS")))


@pytest.mark.parametrize("role", ["filters", "compressors"])
def test_a_zarr_is_never_unpickled(tmp_path, patch, role):
    """That would run any code that a chunk holds. The zarr package refuses it for us."""
    path = write_zarr(tmp_path / "a.zarr", planar(patch), "cyx", **{role: [numcodecs.Pickle()]})
    assert "pickle" in str(refusal(path))


@pytest.mark.parametrize(
    ("photometric", "codec", "is_true"),
    [
        ("YBR_ICT", "jpeg 2000", True),
        ("RGB", "jpeg 2000", True),
        ("YBR_FULL_422", "jpeg", True),
        ("YBR_ICT", "aperio", False),
        ("RGB", "jpeg", False),
    ],
)
def test_dicom_has_its_true_colors_or_is_refused(tmp_path, patch, photometric, codec, is_true):
    path = write_compressed_dicom(tmp_path / "a.dcm", patch, photometric, codec)
    if is_true:
        with open_slide(path) as slide:
            assert np.abs(slide.read(0, Box(0, 0, 448, 448)) - patch.astype(int)).mean() < 3
    else:
        assert refusal(path).code == "unsupported"


@pytest.mark.parametrize("lists_places", [False, True])
def test_a_damaged_jpeg_2000_frame_of_a_dicom_slide_fails_alone(tmp_path, patch, lists_places):
    path = write_compressed_dicom(tmp_path / "a.dcm", patch, "YBR_ICT", "jpeg 2000")
    data = pydicom.dcmread(path)
    frames = list(pydicom.encaps.generate_frames(data.PixelData))
    frames[1] = frames[1][:500] + bytes(1000) + frames[1][1500:]
    if lists_places:
        data.DimensionOrganizationType, frames = "TILED_SPARSE", frames[::-1]
        data.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in frames]
        corners = [(225, 225), (225, 1), (1, 225), (1, 1)]
        for group, (y, x) in zip(data.PerFrameFunctionalGroupsSequence, corners, strict=True):
            group.PlanePositionSlideSequence = [place := pydicom.Dataset()]
            place.RowPositionInTotalImagePixelMatrix = y
            place.ColumnPositionInTotalImagePixelMatrix = x
    data.PixelData = pydicom.encaps.encapsulate(frames)
    data.save_as(path)
    with open_slide(path) as slide:
        for box in (Box(0, 0, 224, 448), Box(224, 224, 224, 224)):
            assert slide.read(0, box).std() > 10
        with pytest.raises(SlideError, match="overwritten"):
            slide.read(0, Box(200, 0, 100, 100))


@pytest.mark.parametrize(("mpp", "power"), [(0.1725, 20), (0.08625, 40), (0.06, 40), (0.24, 10)])
def test_a_microscope_cameras_small_pixels_are_believed(mpp, power):
    assert resolve("a", RecordedResolution(mpp, mpp, "tags", power), None).mpp == mpp


def test_so_fine_a_value_needs_the_objective_to_bear_it_out():
    for power in (None, 20):
        with pytest.raises(ResolutionError):
            resolve("a", RecordedResolution(0.05, 0.05, "tags", power), None)


@pytest.mark.parametrize(("own", "overridden"), [(0.35, 0.35), (0.499, None), (0.005, None)])
def test_only_a_believable_value_that_differs_counts_as_overridden(own, overridden):
    resolution = resolve("a", RecordedResolution(own, own, "tags"), 0.5)
    assert (resolution.mpp, resolution.overridden_mpp) == (0.5, overridden)
