import io
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from data_prep.common.errors import UserError
from data_prep.imaging import legibility
from data_prep.imaging.images import (
    Frame,
    Preprocessing,
    contrast_stretched,
    cut_crop,
    model_view,
    open_frame,
    open_image,
)
from data_prep.imaging.media_files import UnreadableImageError, find_images
from data_prep.schema.records import clipped
from tests.builders import blotches, jpeg, put

VIEW = Preprocessing(64, (0, 0, 0), (1, 1, 1))


def view(frame, rect):
    return model_view(cut_crop(Frame.of(frame), rect), VIEW).astype(float)


def test_only_real_image_files_are_found(tmp_path):
    for name in ("a.JPG", "b.jpg", "deep/c.jpeg", "._a.JPG", "Thumbs.db", ".trash/d.jpg"):
        put(tmp_path / name, b"x")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == ["a.JPG", "b.jpg", "deep/c.jpeg"]


def test_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(UserError, match="holds no images"):
        find_images(tmp_path)


def test_a_cut_jpeg_is_never_half_decoded():
    whole = jpeg(blotches(0, (300, 200)))
    with pytest.raises(UnreadableImageError, match="damaged"):
        open_image(whole[: len(whole) * 6 // 10])


def test_a_box_is_in_the_upright_image():
    upright = blotches(0, (300, 200))
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = open_image(jpeg(upright.transpose(Image.Transpose.ROTATE_90), exif=exif))
    rect = (0.6, 0.1, 0.3, 0.4)
    assert np.abs(view(sideways, rect) - view(upright, rect)).mean() < 2


def test_sixteen_bit_images_are_scaled():
    encoded = io.BytesIO()
    Image.fromarray(np.full((8, 8), 0x8000, dtype=np.uint16)).save(encoded, "PNG")
    assert open_image(encoded.getvalue()).getpixel((0, 0)) == (128, 128, 128)


def test_the_view_is_a_square_with_a_margin_around_the_box():
    frame = Image.new("RGB", (2000, 1000))
    frame.paste("white", (800, 300, 1400, 600))
    bright = view(frame, (0.4, 0.3, 0.3, 0.3))[..., 0] > 127
    assert bright.any(axis=0).sum() == pytest.approx(64 / 1.15, abs=1)
    assert bright.any(axis=1).sum() == pytest.approx(32 / 1.15, abs=1)


@pytest.mark.parametrize(("box_side", "stored_side"), [(1000, 800), (770, 1232), (100, 160)])
def test_a_crop_keeps_enough_for_448_pixels_and_is_never_enlarged(box_side, stored_side):
    crop = cut_crop(Frame.of(Image.new("RGB", (2000, 2000))), (0.25, 0.25, box_side / 2000, box_side / 2000))
    assert open_image(crop.jpeg).width == pytest.approx(stored_side, abs=2)


def test_stretching_makes_a_dim_copy_look_like_the_original_but_leaves_a_flat_crop_flat():
    def stretched(frame):
        return model_view(cut_crop(Frame.of(frame), None), replace(VIEW, stretch=True)).astype(float)

    photo = blotches(0, (200, 200))
    assert np.abs(stretched(photo.point(lambda level: level // 4 + 20)) - stretched(photo)).mean() < 5
    assert np.ptp(stretched(photo.point(lambda level: level // 128))) < 64


def test_fine_stripes_do_not_alias():
    stripes = np.tile(np.arange(4000) % 2 * 255, (3000, 1)).astype(np.uint8)
    assert np.abs(view(Image.fromarray(stripes).convert("RGB"), (0.1, 0.1, 0.6, 0.6)) - 127.5).max() < 4


@given(st.tuples(*[st.floats(-0.5, 1.5)] * 4), st.tuples(st.integers(1, 90), st.integers(1, 90)))
def test_any_box_in_any_frame_gives_a_view(box, size):
    assert view(Image.new("RGB", size), clipped(*box)).shape == (64, 64, 3)


@given(
    st.lists(st.tuples(st.floats(0, 0.9), st.floats(0, 0.9), st.floats(0.01, 1), st.floats(0.01, 1)), max_size=2),
    st.sampled_from(["plain", "restarts", "progressive", "turned", "grey", "PNG", "TIFF"]),
)
def test_decoding_only_what_is_needed_gives_the_views_of_a_whole_decode(boxes, kind):
    content, whole = camera_sized(kind)
    rects = [clipped(*box) for box in boxes] or [None]
    frame = open_frame(content, rects)
    assert frame.original_size == whole.size == (2003, 1001)
    for rect in rects:
        difference = np.abs(model_view(cut_crop(frame, rect), VIEW) - view(whole, rect))
        assert difference.max() == 0 if frame.size == whole.size else difference.mean() < 1


@cache
def camera_sized(kind):
    image, encoded, exif = blotches(0, (2003, 1001)), io.BytesIO(), Image.Exif()
    if kind in ("turned", "PNG", "TIFF"):
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    options = {"restarts": {"restart_marker_rows": 1}, "progressive": {"progressive": True}}.get(kind, {})
    image.convert("L" if kind == "grey" else "RGB").save(
        encoded, kind if kind.isupper() else "JPEG", exif=exif, **options
    )
    return encoded.getvalue(), open_image(encoded.getvalue())


def test_a_frame_is_decoded_no_finer_and_no_lower_than_its_boxes_need():
    content, _ = camera_sized("plain")
    assert open_frame(content, [(0.1, 0.1, 0.1, 0.1)]).image.size == (2003, 433)
    assert open_frame(content, [None]).image.size == (1002, 501)


@pytest.mark.parametrize("rects", [[], [(0.1, 0.0, 0.05, 0.05)]])
def test_a_jpeg_that_is_cut_below_its_box_is_still_damaged(rects):
    thumbnail = b"\xff\xfe\x00\x04\xff\xd9"
    content = camera_sized("plain")[0]
    with pytest.raises(UnreadableImageError, match="damaged"):
        open_frame(content[:2] + thumbnail + content[2 : len(content) * 9 // 10], rects)


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 256))
def test_stretching_goes_by_numpys_percentiles(seed, side, levels):
    pixels = np.random.default_rng(seed).integers(0, levels, (side, side, 3), dtype=np.uint8)
    darkest, lightest = np.percentile(pixels[::2, ::2], [0.5, 99.5])
    expected = ((pixels - darkest) * 255 / max(lightest - darkest, 16)).clip(0, 255)
    assert np.abs(contrast_stretched(pixels, replace(VIEW, stretch=True)) - expected).max() < 0.501


def test_legibility_follows_size_blur_and_light():
    def measure(image, rect):
        return legibility.measure(Frame.of(image), rect)

    crisp = Image.effect_noise((200, 100), 60).convert("RGB")
    rect = (0.0, 0.2, 0.4, 0.2)
    measured = measure(crisp, rect)
    assert measured["size_px"] == pytest.approx(40)
    assert measured["truncated"] and not measure(crisp, (0.1, 0.2, 0.4, 0.2))["truncated"]
    assert measure(crisp.filter(ImageFilter.GaussianBlur(2)), rect)["sharpness"] < measured["sharpness"] / 2
    assert measure(crisp.point(lambda v: v // 2), rect)["exposure"] == pytest.approx(0.25, abs=0.02)
    assert legibility.is_infrared(crisp) and not legibility.is_infrared(blotches(0))
    under_a_white_sky = blotches(0)
    under_a_white_sky.paste("white", (0, 0, 64, 45))
    assert not legibility.is_infrared(under_a_white_sky)


def test_real_camera_files_open_upright_and_in_rgb(formats):
    folder = formats / "camera_jpegs"
    rect = (0.7041, 0.4765, 0.1108, 0.125)
    first, second = (view(open_image(path), rect) for path in sorted(folder.glob("serengeti_elephants*")))
    assert np.abs(first - second).mean() < 2

    two_frames = (folder / "bushnell_BS686.jpg").read_bytes()
    first_frame_only = two_frames[: Image.open(io.BytesIO(two_frames)).mpinfo[0xB002][0]["Size"]]
    assert open_image(two_frames).mode == "RGB"
    assert open_image(first_frame_only).tobytes() == open_image(two_frames).tobytes()
