"""Each family's processor gives the pixels and the token ids that transformers' gives."""

import contextlib
import json
import random
import re

import numpy
import pytest
import transformers
from huggingface_hub import snapshot_download
from PIL import Image

from conftest import VISION_MODEL
from pictures import data_url, encoded, picture
from text_probe import Probe, ProbeError
from tiny_models import edit_config
from vision_models import (
    FAMILIES,
    FEATURES,
    IMAGE_TOKEN,
    SIDE,
    Idefics3ImageProcessorPil,
    make_processor,
    placeholder_of,
)

SIZES = [(1, 1), (2, 5), (31, 33), (32, 32), (64, 32), (97, 40), (40, 97), (200, 199), (500, 7), (7, 900)]
PAN_AND_SCAN = {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 6, "pan_and_scan_max_num_crops": 3}
SQUARE = {"height": SIDE, "width": SIDE}
# A family, the settings of its image processor, and mm_processor_kwargs.
CASES = {
    "llava": ("llava", {}, {}),
    "llava zoomed": ("llava", {"size": {"shortest_edge": 41}, "image_mean": 0.3, "resample": 1}, {}),
    "llava shrunk": ("llava", {"size": {"shortest_edge": 21}, "do_normalize": False}, {}),
    "llava unresized": ("llava", {"do_resize": False, "do_rescale": False}, {}),
    "llava padded": ("llava", {"kind": "Llava"}, {"do_pad": True}),
    "llava with siglip": ("llava", {"kind": "Siglip", "size": SQUARE}, {}),
    "llava_next": ("llava_next", {}, {}),
    "gemma3": ("gemma3", {}, {}),
    "gemma3 panned": ("gemma3", {}, PAN_AND_SCAN),
    "idefics3": ("idefics3", {}, {}),
    "idefics3 unsplit": ("idefics3", {}, {"do_image_splitting": False}),
    "idefics3 smaller": ("idefics3", {}, {"size": {"longest_edge": 50}}),
    "idefics3 of one tile": ("idefics3", {}, {"size": {"longest_edge": SIDE}}),
}


class Ours:
    def __init__(self, probe, folder):
        self.probe, self.folder = probe, folder

    def save(self, family, **settings):
        processor = make_processor(family, **settings)
        processor.save_pretrained(self.folder)
        (self.folder / "config.json").write_text(json.dumps({"model_type": family, **FAMILIES[family]}))
        return processor

    def load(self, folder=None, side=SIDE, features=FEATURES, **options):
        self.side = side
        self.probe("load", folder=folder or self.folder, side=side, features=features, **options)

    def read(self, prompt, *images, **options):
        return self.probe("read", prompt=prompt, urls=list(map(data_url, images)), out=self.folder / "out", **options)

    def check(self, processor, text, *images, kwargs=None):
        """As text, as ids, and as ids that are expanded already."""
        options = {"kwargs": kwargs} if kwargs else {}
        theirs = processor(text=text, images=list(images), return_tensors="np", **kwargs or {})
        ids = theirs["input_ids"][0].tolist()
        filler = processor.tokenizer.convert_tokens_to_ids("<image>")
        filled = [place for place, token in enumerate(ids) if token == filler]
        for prompt in (text, processor.tokenizer.encode(text), ids):
            ours = self.read(prompt, *images, **options)
            assert ours["tokens"] == ids
            assert [place for run in ours["runs"] for place in range(*run)] == filled
        pixels = numpy.fromfile(self.folder / "out", numpy.uint8).reshape(-1, self.side, self.side, 3)
        expected = theirs["pixel_values"].reshape(-1, 3, self.side, self.side).transpose(0, 2, 3, 1)
        expected = expected[expected.any(axis=(1, 2, 3))]  # Without the tiles that only fill up a batch.
        # Back to bytes, where one wrong level is far from the rounding of floats.
        assert numpy.abs((expected - ours["offset"]) / ours["scale"] - pixels).max() < 1e-3


@pytest.fixture
def ours(tmp_path):
    with Probe("media_probe") as probe:
        yield Ours(probe, tmp_path)


@pytest.mark.parametrize("case", CASES)
def test_pictures_of_every_shape(ours, case):
    family, settings, kwargs = CASES[case]
    processor = ours.save(family, **settings)
    ours.load()
    chance = random.Random(0)
    for size in SIZES + [(chance.randint(4, 150), chance.randint(4, 150)) for _ in range(25)]:
        ours.check(processor, f"What is {placeholder_of(family)}?", picture(*size), kwargs=kwargs)


@pytest.mark.parametrize("family", ["llava", "llava_next", "gemma3", "idefics3"])
@pytest.mark.parametrize("text", ["{0}{0}", "a\n{0}\n{0}\n\n\nb", "\n\n{0} and {0}\n"])
def test_several_pictures_and_the_line_breaks_around_them(ours, family, text):
    processor = ours.save(family)
    ours.load()
    ours.check(processor, text.format(placeholder_of(family)), picture(90, 40), picture(45, 20, 1))


@pytest.mark.download
def test_smolvlm(ours):
    folder = snapshot_download(VISION_MODEL, allow_patterns=["*.json"], ignore_patterns=["*/*"])
    images = Idefics3ImageProcessorPil.from_pretrained(folder)
    processor = transformers.Idefics3Processor(images, transformers.AutoTokenizer.from_pretrained(folder), 64)
    ours.load(folder, 512, 64)
    ours.check(processor, "User:<image>\nWhat is this?", picture(301, 100))


def test_the_published_settings_of_gemma3(ours, test_data):
    published = test_data / "configs/gemma-3-4b-it/preprocessor_config.json"
    processor = ours.save("gemma3")
    processor.image_processor = transformers.Gemma3ImageProcessorPil.from_json_file(published)
    (ours.folder / "processor_config.json").write_text('{"image_seq_length": 16}')
    (ours.folder / "preprocessor_config.json").write_text(published.read_text())
    ours.load(side=896)
    ours.check(processor, "<start_of_image>", picture(301, 100))


def test_sizes_may_be_plain_numbers_as_in_older_files(ours):
    processor = ours.save("llava")
    (ours.folder / "processor_config.json").unlink()
    (ours.folder / "preprocessor_config.json").write_text(json.dumps({"size": SIDE, "crop_size": SIDE}))
    ours.load()
    ours.check(processor, "<image>", picture(70, 45))


@pytest.mark.parametrize("family", ["llava", "llava_next", "gemma3", "idefics3"])
def test_a_sliver_costs_only_its_tiles(ours, family):
    """Scaled whole to a shorter side of 4,096, it would take three terabytes."""
    ours.save(family, **{"size": {"shortest_edge": 4096}} if family == "llava" else {})
    ours.load()
    for size in [(65_535, 1), (1, 65_535)]:
        assert FEATURES <= ours.read(placeholder_of(family), picture(*size))["tokens"].count(IMAGE_TOKEN) < 5 * FEATURES


def test_a_sliver_is_not_padded_to_a_square(ours):
    ours.save("llava", kind="Llava", do_pad=True)
    ours.load()
    with pytest.raises(ProbeError, match="padded to a square of 65535"):
        ours.read("<image>", picture(65_535, 1))


def test_padding_keeps_to_a_lowered_limit_on_pixels(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_MAX_IMAGE_PIXELS", "2500")
    with Probe("media_probe") as probe:
        ours = Ours(probe, tmp_path)
        ours.save("llava", kind="Llava", do_pad=True)
        ours.load()
        assert ours.read("<image>", picture(50, 1))["tokens"].count(IMAGE_TOKEN) == FEATURES
        with pytest.raises(ProbeError, match="padded to a square of 51 pixels, it passes the 2500"):
            ours.read("<image>", picture(51, 1))


@pytest.mark.parametrize(("limit", "is_taken"), [("", False), ("0", True), (str(10**8), True)])
def test_the_limit_on_pixels_can_be_raised(tmp_path, monkeypatch, limit, is_taken):
    monkeypatch.setenv("OCTAVO_MAX_IMAGE_PIXELS", limit)
    large = Image.new("1", (10**4, 10**4))
    with Probe("media_probe") as probe:
        ours = Ours(probe, tmp_path)
        ours.save("llava")
        ours.load()
        with contextlib.nullcontext() if is_taken else pytest.raises(ProbeError, match="allows 89478485 in all"):
            assert ours.read("<image>", large)["tokens"].count(IMAGE_TOKEN) == FEATURES


def test_the_cache_keeps_the_latest_images_for_each_way_of_processing(ours):
    ours.save("idefics3")
    ours.load(kwargs={"do_image_splitting": False}, cache_gb=2.5 * (3 * SIDE**2 + 600) / 2**30)
    pictures = {name: encoded(picture(40, 30, ord(name))) for name in "abc"}
    reused = [ours.read("<image>", pictures[name])["is_reused"][0] for name in "abacab"]
    assert reused == [False, False, True, False, True, False]
    split = ours.read("<image>", pictures["b"], kwargs={"do_image_splitting": True})
    assert split["is_reused"] == [False] and len(split["runs"]) == 10
    ours.load(cache_gb=0)
    assert [ours.read("<image>", pictures["a"])["is_reused"] for _ in range(2)] == [[False]] * 2


@pytest.mark.parametrize(
    ("family", "settings", "kwargs", "message"),
    [
        ("llava", {"crop_size": {"height": 40, "width": 32}}, {}, "the model takes squares of 32 pixels"),
        ("llava", {"resample": 0}, {}, "resample is 0"),
        ("llava", {"image_std": [1, 0, 1]}, {}, "image_std"),
        ("llava_next", {}, {"size": 5}, 'has "size", but this model takes none'),
        ("gemma3", {"size": {"height": 64, "width": 64}}, {}, "the model takes squares of 32 pixels"),
        ("gemma3", {}, {"pan_and_scan_max_num_crops": 1000}, "the limit is 32"),
        ("idefics3", {}, {"size": {"longest_edge": 10**6}}, "the limit is 4096 pixels"),
        ("idefics3", {}, {"do_image_splitting": "no"}, 'do_image_splitting is "no"'),
        ("idefics3", {}, {"max_pixels": 5}, "takes only do_image_splitting, do_resize, size"),
    ],
)
def test_settings_that_cannot_be_followed(ours, family, settings, kwargs, message):
    ours.save(family, **settings)
    with pytest.raises(ProbeError, match=re.escape(message)):
        ours.load(kwargs=kwargs)


def test_the_tokenizer_must_have_the_models_image_token(ours):
    ours.save("llava")
    edit_config(ours.folder, image_token_index=500)
    with pytest.raises(ProbeError, match="image_token is 500"):
        ours.load()


def test_tokens_that_do_not_match_the_images(ours):
    ours.save("gemma3")
    ours.load()
    for prompt, message in [
        ("<start_of_image>" * 2, "2 placeholders (<start_of_image>), but comes with 1 image"),
        ([40, 41], "0 placeholders (<start_of_image>), but comes with 1 image"),
        ("<image><start_of_image>", "2 places for images' tokens (<image>), but its images have 1"),
        ([IMAGE_TOKEN, 40] * FEATURES, "needs 16 tokens in a row at position 0"),
    ]:
        with pytest.raises(ProbeError, match=re.escape(message)):
            ours.read(prompt, picture(5, 5))
