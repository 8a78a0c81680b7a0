"""Image files decode to the pixels that Pillow gives, and resize to them too."""

import io
import random
import struct
import zlib

import numpy
import pytest
from PIL import Image, ImageOps

from pictures import encoded, picture
from text_probe import Probe, ProbeError

SIZE = (37, 22)
PNG_MARK = b"\x89PNG\r\n\x1a\n"
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    with Probe("media_probe") as probe:

        def call(file, verb="decode", **arguments):
            (folder / "in").write_bytes(file)
            width, height = probe(verb, file=folder / "in", out=folder / "out", **arguments)
            return numpy.fromfile(folder / "out", numpy.uint8).reshape(height, width, 3)

        yield call


def as_shown(file):
    """Upright, and over white."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if not image.has_transparency_data:
        return numpy.asarray(image.convert("RGB"))
    image, white = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    white.paste(image, mask=image.getchannel("A"))
    return numpy.asarray(white)


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_header(width, height, depth=8, colour_type=2, interlaced=False):
    return PNG_MARK + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced))


def png(samples, interlaced=False, before=b"", after=b"", surplus=b""):
    """For what Pillow does not write. `samples` is height by width by channels, of 8 or 16 bits."""
    height, width, channels = samples.shape
    samples = samples.astype(samples.dtype.newbyteorder(">"))
    passes = [samples[top::down, left::across] for left, top, across, down in ADAM7] if interlaced else [samples]
    rows = b"".join(b"\0" + row.tobytes() for rows in passes if rows.size for row in rows)
    header = png_header(width, height, 8 * samples.itemsize, {1: 0, 2: 4, 3: 2, 4: 6}[channels], interlaced)
    return header + before + chunk(b"IDAT", zlib.compress(rows + surplus, 1)) + after + chunk(b"IEND")


def deep(channels):
    return numpy.random.default_rng(0).integers(0, 2**16, (*SIZE[::-1], channels), numpy.uint16)


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags.update({0x010F: "A camera", 0x0112: orientation})
    return tags.tobytes()


def ycck():
    """The same numbers, which Adobe's segment now says are transformed."""
    file = bytearray(encoded(picture(*SIZE, mode="CMYK"), "JPEG"))
    file[file.index(b"Adobe") + 11] = 2
    return bytes(file)


def animated(first, **options):
    return encoded(first, "WEBP", save_all=True, append_images=[picture(*SIZE, 1, first.mode)], **options)


def with_clear_border():
    """Its first frame is stored smaller than the canvas."""
    image = Image.new("RGBA", SIZE)
    image.paste(picture(10, 8, mode="RGBA"), (6, 4))
    return image


RGB, RGBA, GREY = (picture(*SIZE, mode=mode) for mode in ("RGB", "RGBA", "L"))
JPEG, PROGRESSIVE, PNG = encoded(RGB, "JPEG"), encoded(RGB, "JPEG", progressive=True), encoded(RGB)
FILES = {
    "jpeg": JPEG,
    "jpeg 4:4:4": encoded(RGB, "JPEG", subsampling=0),
    "jpeg 4:2:2": encoded(RGB, "JPEG", subsampling=1),
    "jpeg progressive": PROGRESSIVE,
    "jpeg with restarts": encoded(RGB, "JPEG", restart_marker_blocks=2),
    "jpeg grey": encoded(GREY, "JPEG"),
    "jpeg of RGB": encoded(RGB, "JPEG", keep_rgb=True),
    "jpeg CMYK": encoded(picture(*SIZE, mode="CMYK"), "JPEG"),
    "jpeg YCCK": ycck(),
    "jpeg with a second picture": encoded(RGB, "MPO", save_all=True, append_images=[picture(9, 9)]),
    "jpeg with stray bytes": JPEG.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1) + b"a trailer",
    "jpeg with damaged EXIF": encoded(RGB, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\xff", dpi=(72, 72)),
    "png": PNG,
    "png of one pixel": encoded(picture(1, 1)),
    "png alpha": encoded(RGBA),
    "png grey": encoded(GREY),
    "png grey alpha": encoded(picture(*SIZE, mode="LA")),
    "png bilevel": encoded(GREY.convert("1")),
    "png palette": encoded(RGB.quantize(200)),
    "png palette of 2 bits": encoded(RGB.quantize(4), bits=2),
    "png palette alpha": encoded(RGBA.quantize(50)),
    "png clear colour": encoded(RGB, transparency=RGB.getpixel((3, 3))),
    "png clear grey": encoded(GREY, transparency=GREY.getpixel((3, 3))),
    "png interlaced": png(numpy.asarray(RGBA), interlaced=True),
    "png interlaced row": png(numpy.asarray(RGB)[:1], interlaced=True),
    "png 16-bit": png(deep(3)),
    "png 16-bit alpha": png(deep(4)),
    "png with gamma": png(numpy.asarray(RGB), before=chunk(b"gAMA", struct.pack(">I", 100_000))),
    "png with EXIF last": png(numpy.asarray(RGB), after=chunk(b"eXIf", exif(6)[6:])),
    "png animated": encoded(RGB, save_all=True, append_images=[picture(*SIZE, 1)]),
    "webp": encoded(RGB, "WEBP"),
    "webp lossless": encoded(RGB, "WEBP", lossless=True),
    "webp alpha": encoded(RGBA, "WEBP"),
    "webp lossless alpha": encoded(RGBA, "WEBP", lossless=True),
    "webp animated": animated(RGB),
    "webp animated alpha": animated(RGBA),
    "webp animated in part": animated(with_clear_border(), lossless=True),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", FILES)
def test_a_file_decodes_as_with_pillow(decode, name):
    assert numpy.array_equal(decode(FILES[name]), as_shown(FILES[name]))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("order", "<>")
def test_every_orientation_is_undone(decode, kind, order):
    files = [encoded(RGB, kind, exif=exif(orientation, order)) for orientation in range(10)]
    assert len({as_shown(file).tobytes() for file in files}) == 8
    assert all(numpy.array_equal(decode(file), as_shown(file)) for file in files)


def test_16_bits_of_grey_are_scaled_where_pillow_would_clip_them(decode):
    assert numpy.array_equal(decode(png(deep(1))), (deep(1) >> 8).repeat(3, axis=2))


def test_a_file_whose_pixels_are_whole_needs_no_end_marker(decode):
    assert numpy.array_equal(decode(JPEG[:-2]), as_shown(JPEG))
    assert numpy.array_equal(decode(PNG[:-12]), as_shown(PNG))


@pytest.mark.parametrize("name", ["jpeg", "jpeg progressive", "jpeg with restarts", "png", "webp", "webp animated"])
def test_a_file_that_is_cut_anywhere_is_refused(decode, name):
    file = FILES[name]
    for length in range(12, len(file) - 16, 11):
        with pytest.raises(ProbeError, match="is truncated"):
            decode(file[:length])


def test_a_progressive_jpeg_that_lacks_whole_scans_is_refused(decode):
    with pytest.raises(ProbeError, match="is truncated"):
        decode(PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")])


def test_damage_gives_pixels_or_an_error_but_never_a_crash(decode):
    chance, refused = random.Random(0), 0
    for file in [*FILES.values()] * 20:
        damaged = bytearray(file)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(min(len(file), chance.choice([100, 10_000])))] ^= 1 << chance.randrange(8)
        try:
            assert decode(damaged).size > 0
        except ProbeError:
            refused += 1
    assert 0 < refused < 20 * len(FILES)


def claiming(file, mark, offset, numbers):
    start = file.index(mark) + offset
    return file[:start] + numbers + file[start + len(numbers) :]


def with_many_scans():
    last = PROGRESSIVE[PROGRESSIVE.rindex(b"\xff\xc4") : -2]
    first = PROGRESSIVE[PROGRESSIVE.index(b"\xff\xc4") : -2 - len(last)].split(b"\xff\xda")
    return PROGRESSIVE[:-2] + (first[0] + b"\xff\xda" + first[1].partition(b"\xff\xc4")[0]) * 100 + b"\xff\xd9"


REFUSED = {
    "it is empty": b"",
    "format is GIF": encoded(RGB, "GIF"),
    "format is BMP": encoded(RGB, "BMP"),
    "format is TIFF": encoded(RGB, "TIFF"),
    "format is HEIC": b"\0\0\0\x18ftypheic\0\0\0\0",
    "format is HTML": b"<!DOCTYPE html>",
    "format is unknown": b"a cat",
    "60000 by 50000 pixels": claiming(JPEG, b"\xff\xc0", 5, struct.pack(">HH", 50_000, 60_000)),
    "2000000000 by 2000000000 pixels": png_header(2 * 10**9, 2 * 10**9) + chunk(b"IDAT"),
    "70000 by 1 pixels": png_header(70_000, 1) + chunk(b"IDAT"),
    "16383 by 16383 pixels": claiming(FILES["webp"], b"\x9d\x01\x2a", 3, struct.pack("<HH", 16383, 16383)),
    "more than 64 scans": with_many_scans(),
    "far more data than its pixels": png(numpy.asarray(RGB), surplus=random.Random(0).randbytes(400_000)),
    "PNG cannot be decoded": claiming(PNG, b"IDAT", 4, b"\0\0\0\0"),
    "JPEG cannot be decoded: Corrupt": JPEG[:-100] + b"\xff\xd9",
    "WebP cannot be decoded": claiming(FILES["webp animated"], b"ANMF", 8, b"\xff\xff\xff"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_names_the_cause(decode, reason):
    with pytest.raises(ProbeError, match=reason):
        decode(REFUSED[reason])


def test_texts_and_profiles_are_passed_over(decode):
    """They are not even valid, which inflating them would find."""
    chunks = (chunk(b"zTXt", b"a\0\0" + b"x" * 100) + chunk(b"iCCP", b"a\0\0" + b"x" * 100)) * 2000
    assert numpy.array_equal(decode(png(numpy.asarray(RGB), before=chunks)), numpy.asarray(RGB))


@pytest.mark.parametrize("name", ["LANCZOS", "BILINEAR", "BICUBIC"])
def test_resizing_gives_pillows_bytes(decode, name):
    chance, resample = random.Random(name), Image.Resampling[name]
    cases = [[chance.randint(1, 200) for _ in range(4)] for _ in range(60)]
    cases += [(1, 1, 40, 40), (640, 480, 1, 1), (50, 40, 50, 90), (50, 40, 20, 40), (1500, 1000, 336, 224)]
    cases += [(3, 300, 30, 30), (3, 301, 30, 30), (3, 301, 30, 400), (5000, 2, 32, 32)]
    for width, height, *size in cases:
        # Black and white make the filters overshoot.
        image = picture(width, height).point(lambda value, keeps=width % 2: value if keeps else 255 * (value & 1))
        ours = decode(encoded(image, compress_level=0), "resize", width=size[0], height=size[1], filter=int(resample))
        assert numpy.array_equal(ours, numpy.asarray(image.resize(size, resample))), (width, height, size)
