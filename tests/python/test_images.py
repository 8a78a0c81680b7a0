"""Models that take images compute what transformers computes, and keep the rule."""

import json
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
from PIL import Image, ImageDraw

from conftest import VISION_MODEL, download
from devices import DEVICES, require
from pictures import encoded, picture, user
from quantized import CHANNEL, Scheme, save_quantized
from server import serve
from test_adapters import ATTENTION, save_adapter
from tiny_models import errors, load_reference, make_model, pick
from vision_models import (
    CHAT,
    FAMILIES,
    SIDE,
    SIGLIP,
    answer,
    make_processor,
    processed,
    reference_logprobs,
    save_family,
    score,
    serve_tiny,
)

TOLERANCE = 1e-4
WIDE, TALL, TINY, SQUARE = picture(150, 41), picture(37, 95, 1), picture(2, 3, 2), picture(70, 70, 3)
SEVERAL = [
    "Compare",
    WIDE,
    TALL,
    "\nwith this, ",
    TINY,
    "which comes after more than a window of text.",
    SQUARE,
    "Well?",
]
PROMPTS = [["What is", image, "this?"] for image in (WIDE, TALL, TINY)] + [SEVERAL]
DISTINCT = ["llava", "llava_next", "gemma3", "idefics3"]


def largest_error(server, folder, processor, items, **kwargs):
    inputs = processed(processor, *items, **kwargs)
    ids, scores = score(server, user(*items), mm_processor_kwargs=kwargs)
    assert ids == inputs["input_ids"][0].tolist()
    return errors(scores, reference_logprobs(folder, inputs)).max()


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_in_float32(vision_model, family):
    folder, processor = vision_model(family), make_processor(family)
    with serve_tiny(folder, "--dtype", "float32") as server:
        assert max(largest_error(server, folder, processor, items) for items in PROMPTS) < TOLERANCE
        # The comparison notices a picture whose parts have changed places.
        _, scores = score(server, user("What is", WIDE.transpose(Image.Transpose.FLIP_LEFT_RIGHT), "this?"))
    assert errors(scores, reference_logprobs(folder, processed(processor, *PROMPTS[0]))).max() > 1000 * TOLERANCE


def test_logits_with_pan_and_scan(vision_model):
    folder, kwargs = vision_model("gemma3"), {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 16}
    with serve_tiny(folder, "--dtype", "float32") as server:
        assert largest_error(server, folder, make_processor("gemma3"), [WIDE, TALL, "Hm?"], **kwargs) < TOLERANCE


def test_logits_with_an_adapter(vision_model, tmp_path):
    folder, inputs = vision_model("llava"), processed(make_processor("llava"), *SEVERAL)
    save_adapter(folder, tmp_path, trained="language_model", target_modules=ATTENTION)
    with torch.no_grad():
        logits = peft.PeftModel.from_pretrained(load_reference(folder, torch.float32), tmp_path)(**inputs).logits
    with serve_tiny(folder, "--dtype", "float32", "--enable-lora", "--lora-modules", f"tuned={tmp_path}") as server:
        tuned, base = (score(server, user(*SEVERAL), **fields)[1] for fields in ({"model": "tuned"}, {}))
    expected = logits[0].double().log_softmax(-1)
    assert errors(tuned, expected).max() < TOLERANCE < errors(base, expected).mean() / 100


@pytest.mark.parametrize("tower", ["clip", "siglip"])
def test_logits_of_llava_with_all_features(tmp_path, tower):
    fields = {"vision_feature_select_strategy": "full", "vision_feature_layer": -1}
    processor = make_processor("llava")
    if tower == "siglip":
        processor = make_processor("llava", "Siglip", size={"height": SIDE, "width": SIDE})
        processor.num_additional_image_tokens = 0
        fields["vision_config"] = {**SIGLIP, "model_type": "siglip_vision_model", "patch_size": 8}
    processor.vision_feature_select_strategy = "full"
    with serve_tiny(save_family("llava", tmp_path, processor, **fields), "--dtype", "float32") as server:
        assert largest_error(server, tmp_path, processor, SEVERAL) < TOLERANCE


@pytest.mark.parametrize(
    ("family", "ranks"), [*((family, "-tp=1") for family in DISTINCT), ("llava", "-tp=2"), ("gemma3", "-pp=2")]
)
@pytest.mark.parametrize("device", DEVICES)
def test_logits_in_16_bits(vision_model, family, ranks, device):
    """The mean error against float32 is at most 1.5 times transformers' own."""
    folder, inputs = vision_model(family), processed(make_processor(family), *SEVERAL)
    require(device)
    with serve_tiny(folder, "--dtype", "bfloat16", *ranks.split("="), device=device) as server:
        _, scores = score(server, user(*SEVERAL))
    exact = reference_logprobs(folder, inputs)
    theirs = pick(reference_logprobs(folder, inputs, torch.bfloat16) - exact, scores).abs().mean()
    assert errors(scores, exact).mean() <= 1.5 * theirs


def answers(server, at_once=False, tokens=40):
    """To prompts that share pictures, at the same positions and at others."""
    prompts = [*PROMPTS, ["What is", WIDE, "that?"], ["And", WIDE, WIDE], ["Only text."], [SQUARE]]
    with ThreadPoolExecutor(len(prompts) if at_once else 1) as pool:
        return list(pool.map(lambda items: answer(server, user(*items), max_tokens=tokens)[0], prompts))


@pytest.mark.parametrize("family", DISTINCT)
@pytest.mark.parametrize("device", DEVICES)
def test_equal_bits_across_batching_chunking_and_cache_hits(vision_model, family, device):
    folder = vision_model(family)
    require(device)
    flags = ["--no-enable-prefix-caching", "--mm-processor-cache-gb", 0]
    with serve_tiny(folder, *flags, device=device) as server:
        alone, scores = answers(server), score(server, user(*SEVERAL))
        assert answers(server, at_once=True) == alone
    with serve_tiny(folder, "--max-num-batched-tokens", 23, "--max-num-seqs", 4, device=device) as server:
        assert answers(server, at_once=True) == alone
        assert answers(server) == alone
        assert server.metrics()["vllm:prefix_cache_hits_total"] > 0
        assert score(server, user(*SEVERAL)) == scores


@pytest.mark.parametrize("family", DISTINCT)
@pytest.mark.parametrize("device", DEVICES)
def test_equal_bits_across_preemption(vision_model, family, device):
    """The choices of one request start together, and outgrow a cache that would hold any one of them."""
    folder = vision_model(family)
    require(device)
    body = {"messages": user(TALL, "and", WIDE), "n": 12, "max_tokens": 90, "ignore_eos": True, "seed": 1}
    results = []
    for pages in (2000, 60 if family == "gemma3" else 24):
        flags = ["--num-gpu-blocks-override", pages, "--block-size", 16, "--max-model-len", 320]
        with serve_tiny(folder, *flags, "--no-enable-prefix-caching", device=device) as server:
            results.append(server.post(CHAT, body | {"logprobs": True})["choices"])
            assert (server.metrics()["vllm:num_preemptions_total"] > 0) == (pages < 2000)
            server.wait_until_idle()
    assert results[0] == results[1]


def tiles_encoded(server):
    metrics = server.metrics()
    return metrics["vllm:mm_cache_queries_total"] - metrics["vllm:mm_cache_hits_total"]


@pytest.mark.parametrize("family", DISTINCT)
def test_a_repeated_image_is_free_and_a_different_one_never_hits(vision_model, family):
    question = "Say what this picture shows, in a few words."
    retouched = SQUARE.copy()
    retouched.paste((255, 255, 255), (30, 30, 34, 34))
    with serve_tiny(vision_model(family), "--block-size", 16) as server:
        first, cached = answer(server, user(SQUARE, question))
        length = server.post("/tokenize", {"messages": user(SQUARE, question)})["count"]
        server.wait_until_idle()
        tiles = tiles_encoded(server)
        assert tiles > 0 and cached == 0

        # The same pixels in another file.
        again, cached = answer(server, user(encoded(SQUARE, "WEBP", lossless=True), question))
        assert again == first and cached > length - 17
        assert answer(server, user("After other words, ", SQUARE, question))[1] == 0
        server.wait_until_idle()
        assert tiles_encoded(server) == tiles and server.metrics()["vllm:mm_cache_hits_total"] > 0

        other, cached = answer(server, user(retouched, question))
        server.wait_until_idle()
        assert other != first and cached == 0 and tiles_encoded(server) > tiles


@pytest.mark.parametrize("family", DISTINCT)
@pytest.mark.parametrize("layout", [(2, 1), (1, 2)], ids=["tensor", "pipeline"])
def test_ranks(vision_model, family, layout):
    folder = vision_model(family)
    with serve_tiny(folder, "--dtype", "float32", "-tp", layout[0], "-pp", layout[1]) as server:
        assert largest_error(server, folder, make_processor(family), SEVERAL) < TOLERANCE
        assert answers(server, at_once=True, tokens=4) == answers(server, tokens=4)


@pytest.mark.parametrize(
    ("family", "scheme", "has_plain_tower"),
    [
        ("llava", Scheme("awq", group=32, symmetric=False), True),
        ("llava_next", Scheme("gptq", group=32), True),
        ("gemma3", Scheme("compressed-tensors", "int8", CHANNEL), True),
        ("idefics3", Scheme("compressed-tensors", "fp8", CHANNEL), False),
    ],
)
def test_logits_of_a_quantized_checkpoint(tmp_path, family, scheme, has_plain_tower):
    packed, dense, processor = tmp_path / "packed", tmp_path / "dense", make_processor(family)
    exceptions = {} if has_plain_tower else {r".*vision.*(_proj|fc[12])$": scheme}
    fields = FAMILIES[family] | {"text_config": FAMILIES[family]["text_config"] | {"intermediate_size": 192}}
    save_quantized(make_model(family, fields), packed, dense, scheme, exceptions)
    processor.save_pretrained(packed)
    with serve_tiny(packed, "--dtype", "float32") as server:
        assert largest_error(server, dense, processor, SEVERAL) < TOLERANCE


@pytest.mark.parametrize("family", ["llava_next", "gemma3"])
def test_equal_bits_with_a_draft_model(vision_model, family):
    folder, results = vision_model(family), []
    config = {"model": str(folder), "num_speculative_tokens": 3, "adaptive": False}
    for flags in ([], ["--speculative-config", json.dumps(config)]):
        with serve_tiny(folder, *flags) as server:
            results.append(answers(server, tokens=12))
            assert (server.metrics().get("vllm:spec_decode_num_drafts_total", 0) > 0) == bool(flags)
    assert results[0] == results[1]


@pytest.mark.parametrize("family", DISTINCT)
def test_weights_that_are_quantized_on_loading(vision_model, family):
    """They move the logits by far less than another picture does, and keep the rule."""
    folder, processor = vision_model(family), make_processor(family)
    with serve_tiny(folder, "--quantization", "int8") as server:
        _, scores = score(server, user(WIDE))
        assert answers(server, at_once=True, tokens=4) == answers(server, tokens=4)
    right, wrong = (
        errors(scores, reference_logprobs(folder, processed(processor, image))).mean()
        for image in (WIDE, picture(*WIDE.size, 9))
    )
    assert TOLERANCE < right < wrong / 5


def drawing(shape, colour):
    image = Image.new("RGB", (400, 300), "white")
    draw = ImageDraw.Draw(image)
    if shape == "circle":
        draw.ellipse((100, 50, 300, 250), colour)
    else:
        draw.polygon([(200, 40), (80, 260), (320, 260)], colour)
    return image


@pytest.mark.download
@pytest.mark.parametrize("device", DEVICES)
def test_smolvlm_describes_pictures(device):
    require(device)
    flags = ["--device", device, "--max-model-len", 256, "--kv-cache-memory-bytes", "64M"]
    with serve(
        download(VISION_MODEL), *flags, "--mm-processor-kwargs", json.dumps({"do_image_splitting": False})
    ) as server:
        for shape, colour in [("circle", "red"), ("triangle", "blue")]:
            for question, word in [("What shape is this?", shape), ("What color is the shape?", colour)]:
                messages = user(encoded(drawing(shape, colour), "JPEG"), question)
                reply = server.post(CHAT, {"messages": messages, "temperature": 0, "max_tokens": 16})
                assert word in reply["choices"][0]["message"]["content"].lower()
