"""Python's images as the native code takes them. Neither PIL nor NumPy is imported: objects are known by their ways."""

from collections.abc import Mapping
from typing import Any

from octavo import _native

_EXIF_ORIENTATION = 0x0112


def _from_pil(image: Any) -> _native.Image:
    orientation = image.getexif().get(_EXIF_ORIENTATION)
    if image.mode.startswith("I;16"):  # PIL would clip these rather than scale them, which leaves them white.
        high_bytes = image.tobytes()[0 if image.mode == "I;16B" else 1 :: 2]
        image = image.convert("L")
        image.frombytes(high_bytes)
    mode = "RGBA" if image.mode in ("LA", "PA", "RGBA", "RGBa") or _has_clear_colours(image) else "RGB"
    pixels = (image if image.mode == mode else image.convert(mode)).tobytes()
    return _native.Image.from_pixels(
        pixels, image.width, image.height, int(orientation) if orientation in range(9) else 1
    )


def _has_clear_colours(image: Any) -> bool:
    return "transparency" in image.info or (image.mode == "P" and image.palette.mode == "RGBA")


def _from_array(array: Any) -> _native.Image:
    shape = tuple(array.shape)
    if str(array.dtype) != "uint8" or len(shape) != 3 or shape[2] not in (3, 4):
        raise ValueError(f"an image's array must be uint8, of height by width by 3 or 4, not {array.dtype} of {shape}")
    return _native.Image.from_pixels(array.tobytes(), shape[1], shape[0], 1)


def read_image(image: object) -> _native.Image:
    if isinstance(image, str):
        return _native.Image.from_url(image)
    if isinstance(image, bytes | bytearray):
        return _native.Image.from_file(bytes(image))
    if hasattr(image, "getexif"):
        return _from_pil(image)
    if hasattr(image, "shape") and hasattr(image, "tobytes"):
        return _from_array(image)
    raise TypeError(f"an image must be a PIL image, a NumPy array, a file's bytes or a URL, not {image!r:.80}")


def read_multi_modal_data(data: object) -> list[_native.Image]:
    if data is None:
        return []
    if not isinstance(data, Mapping):
        raise TypeError(f"multi_modal_data must be a dict such as {{'image': picture}}, not {data!r:.80}")
    if others := [kind for kind, value in data.items() if kind != "image" and value is not None]:
        raise ValueError(f"multi_modal_data has {others[0]!r}, but Octavo supports only 'image'")
    if (images := data.get("image")) is None:
        return []
    return list(map(read_image, images if isinstance(images, list | tuple) else [images]))


def detach_images(messages: object) -> tuple[object, list[_native.Image]]:
    """Takes the objects out of a conversation's image_pil parts, which leaves plain data.

    What is malformed is left for the native code to refuse.
    """
    images: list[_native.Image] = []

    def from_part(part: object) -> object:
        if not isinstance(part, Mapping) or ("image_pil" not in part and part.get("type") != "image_pil"):
            return part
        images.append(read_image(part.get("image_pil")))
        return {"type": "image_pil"}

    def from_message(message: object) -> object:
        if isinstance(message, Mapping) and isinstance(content := message.get("content"), list | tuple):
            return {**message, "content": list(map(from_part, content))}
        return message

    return (list(map(from_message, messages)) if isinstance(messages, list | tuple) else messages), images
