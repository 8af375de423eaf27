"""Images of more than 8 bits."""

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from clips import fault_maker
from PIL import Image
from skimage import data

from detpost import read_image
from detpost.errors import ArgumentError, MediaError
from detpost.media.images import decode, read_size
from detpost.pixels import as_bgr, from_deep

RGB = np.ascontiguousarray(data.astronaut()[::4, ::3])
BGR = RGB[..., ::-1]
GREY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)


def difference(image, expected):
    return np.abs(image.astype(int) - np.atleast_3d(expected)).mean()


def spotted(values, share, spots):
    """The values with a share of them, at random places, replaced."""
    chosen = np.random.default_rng(0).random(values.shape) < share
    return np.where(chosen, spots, values).astype(values.dtype)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "fill"),
    [
        ("u2", 4, 0, 65535),
        ("u2", 9, 0, 65535),
        ("u2", 2, 7800, 0),
        ("u2", 3, 40000, 65535),
        ("i2", 4, -1000, -32768),
        ("i2", 40, 0, -9999),
        ("u4", 1000, 0, 2**32 - 1),
        ("f4", 1 / 255, 0, 9999),
        ("f4", 1 / 255, 0, np.nan),
        ("f4", 1, 0, np.inf),
        ("f4", 1e-6, -1e-4, -3.4e38),
        ("f8", 0.1, 273, -1.7e308),
    ],
)
def test_outliers_and_no_data_do_not_move_the_range(dtype, scale, offset, fill):
    values = (GREY.astype(float) * scale + offset).astype(dtype)
    assert difference(from_deep(values), GREY) < 6
    assert difference(from_deep(spotted(values, 0.005, fill)), GREY) < 7
    values[:, :60] = fill
    assert difference(from_deep(values)[:, 60:], GREY[:, 60:]) < 7


def test_hot_pixels_of_any_value():
    spots = np.random.default_rng(1).integers(0, 65536, GREY.shape)
    assert difference(from_deep(spotted(GREY.astype("u2") * 16, 0.01, spots)), GREY) < 3


@pytest.mark.parametrize(
    "deepen", [lambda x: x.astype("u2") * 257, lambda x: x / 255, lambda x: (x.astype(int) * 257 - 32768).astype("i2")]
)
def test_data_that_fills_its_type_is_not_stretched(deepen):
    dull = BGR // 2 + 50
    assert (from_deep(deepen(dull)) == dull).all()


def test_blank_pictures_and_specks():
    assert not from_deep(np.full((9, 9), np.nan)).any()
    assert not from_deep(np.zeros((9, 9), "u2")).any()
    assert from_deep(np.full((9, 9), 65535, "u2")).min() == 255
    specks = np.zeros((99, 99), "u2")
    specks[50, 50] = 700
    assert from_deep(specks)[50, 50, 0] == 255


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm", ".jp2"])
@pytest.mark.parametrize("image", [GREY, BGR], ids=["grey", "colour"])
def test_12_bit_data_and_a_fixed_range(tmp_path, suffix, image):
    path = tmp_path / f"a{suffix}"
    options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    cv2.imwrite(str(path), image.astype("u2") * 16, options)
    assert difference(read_image(path), image) < 1
    assert difference(read_image(path, pixel_range=(0, 8160)), image / 2) < 1


def test_a_fixed_range_is_checked_and_leaves_8_bits_alone(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), BGR)
    assert (read_image(tmp_path / "a.png", pixel_range=(0, 9)) == BGR).all()
    with pytest.raises(ArgumentError, match="lower one first"):
        from_deep(GREY.astype("u2"), pixel_range=(5, 5))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("opaque", [0, 4095, 65535])
def test_deep_alpha(tmp_path, suffix, opaque):
    alpha = np.full(GREY.shape, opaque, "u2")
    alpha[:10] = 0
    cv2.imwrite(str(tmp_path / f"a{suffix}"), np.dstack([BGR.astype("u2") * 16, alpha]))
    expected = BGR.copy()
    if opaque:
        expected[:10] = 255
    assert difference(read_image(tmp_path / f"a{suffix}"), expected) < 1


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("layout", ["rgb", "planes", "bands", "grey and alpha", "tiles"])
def test_tiff_types_and_layouts(tmp_path, dtype, layout):
    values = (RGB.astype(int) * 4).astype(dtype)
    options = {"photometric": "rgb", "compression": "zlib"}
    if layout == "planes":
        values = np.moveaxis(values, 2, 0)
        options["planarconfig"] = "separate"
    elif layout == "bands":
        options = {"photometric": "minisblack", "planarconfig": "contig"}
    elif layout == "grey and alpha":
        values = np.dstack([GREY.astype(int) * 4, np.ones_like(GREY)]).astype(dtype)
        options = {"photometric": "minisblack", "extrasamples": ["unassalpha"]}
    elif layout == "tiles":
        options["tile"] = (32, 32)
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert difference(read_image(tmp_path / "a.tif"), GREY if layout == "grey and alpha" else BGR) < 1


def test_a_tiff_declares_no_data_and_that_zero_is_white(tmp_path):
    values = (255 - GREY).astype("u2") * 4 + 1000
    values[:, :60] = 0
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite", extratags=[(42113, "s", 0, "0")])
    assert difference(read_image(tmp_path / "a.tif")[:, 60:], GREY[:, 60:]) < 6


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "options", [{"format": "PNG"}, {"format": "TIFF"}, {"format": "TIFF", "compression": "tiff_lzw"}]
)
def test_deep_images_are_turned_as_others_are(tmp_path, orientation, options):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(GREY).save(tmp_path / "shallow", "PNG", exif=exif)
    Image.fromarray(GREY.astype("u2") * 257).save(tmp_path / "deep", exif=exif, **options)
    expected = read_image(tmp_path / "shallow")
    assert np.array_equal(read_image(tmp_path / "deep"), expected)
    assert read_size(tmp_path / "deep") == expected.shape[:2]


def test_dim_10_bit_heic_and_avif(tmp_path):
    values = GREY.astype("u2")[..., None].repeat(3, axis=2)  # a quarter of 10 bits
    pillow_heif.from_bytes("RGB;16", values.shape[1::-1], (values << 6).tobytes()).save(tmp_path / "a.heic", quality=95)
    cv2.imwrite(str(tmp_path / "a.avif"), values, [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 100])
    for path in tmp_path.iterdir():
        assert difference(read_image(path), GREY) < 6
        assert difference(read_image(path, pixel_range=(0, 1023)), GREY / 4) < 2


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm", ".jp2"])
def test_half_a_deep_file_is_an_error(tmp_path, suffix):
    encoded = cv2.imencode(suffix, BGR.astype("u2") * 16)[1]
    encoded[: len(encoded) // 2].tofile(tmp_path / "a")
    with pytest.raises(MediaError, match="truncated or damaged"):
        read_image(tmp_path / "a")


def test_a_deep_pil_image():
    assert difference(as_bgr(Image.fromarray(GREY.astype("u2") * 2 + 7800)), GREY) < 6


def test_the_faulty_images(assets, tmp_path):
    faults, photo = fault_maker(assets)
    faults.images(folder := tmp_path / "images", photo)
    clean = read_image(folder / "clean.png")
    for name in ("hot_pixel.png", "no_data.tif", "thermal.tif", "signed.tif"):
        contrast = read_image(folder / name).std() / cv2.cvtColor(clean, cv2.COLOR_BGR2GRAY).std()
        assert contrast == pytest.approx(1, abs=0.15), name
    for name in ("twelve_bit.ppm", "twelve_bit_alpha.png", "float_rgb.tif", "unused_alpha.png", "no_end_marker.jpg"):
        assert difference(read_image(folder / name), clean) < 2, name
    turned = decode(folder / "xmp_turned.jpg")
    assert turned.pixels.shape[:2] == turned.size == read_size(folder / "xmp_turned.jpg")
    for name in ("damaged_cut.jpg", "damaged_middle.jpg"):
        with pytest.raises(MediaError, match="damaged"):
            read_image(folder / name)
