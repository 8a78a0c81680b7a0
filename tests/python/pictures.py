"""Pictures for tests, all made here."""

import base64
import io

import numpy
from PIL import Image


def picture(width, height, seed=0, mode="RGB"):
    """Broad patches under noise, so that both its layout and its single pixels matter."""
    random = numpy.random.default_rng(seed)
    bands = Image.getmodebands(mode)
    patches = random.integers(0, 200, (4, 4, bands))
    pixels = patches[numpy.arange(height) * 4 // height][:, numpy.arange(width) * 4 // width]
    pixels = (pixels + random.integers(0, 56, pixels.shape)).astype(numpy.uint8)
    return Image.frombytes(mode, (width, height), pixels.tobytes())


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(image):
    """Of a picture, or of a file's bytes."""
    return "data:image/png;base64," + base64.b64encode(image if isinstance(image, bytes) else encoded(image)).decode()


def user(*items):
    """A conversation of one message. Strings are its text, and dicts its parts as they are."""

    def part(item):
        if isinstance(item, str):
            return {"type": "text", "text": item}
        return item if isinstance(item, dict) else linked(data_url(item))

    return [{"role": "user", "content": list(map(part, items))}]


def linked(url):
    return {"type": "image_url", "image_url": {"url": url}}
