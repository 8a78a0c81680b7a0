"""Images on every route and in Python: each way of sending one gives the same prompt and the same reply."""

import base64
import io
import json
import shutil
import subprocess
import sys

import anthropic
import numpy
import openai
import pytest
from PIL import Image

from conftest import PACKAGES
from octavo import LLM, AsyncLLM, SamplingParams
from pictures import data_url, encoded, linked, picture, user
from server import HttpError
from test_batch import Batch, row
from test_image_decoding import FILES, RGB, deep, exif, png
from test_plan import error_of, run
from test_python_api import last_output
from tiny_models import VARIANTS, make_model
from vision_models import CHAT, CONTEXT, FEATURES, make_processor, make_tokenizer, processed, serve_tiny

FIRST, SECOND = picture(70, 30), picture(20, 45, 1)
ITEMS = ["Is", FIRST, "like", SECOND, "at all?"]
GREEDY = {"temperature": 0, "max_tokens": 12}
PARAMS = SamplingParams(**GREEDY, logprobs=0)
SMALL = {"device": "cpu", "kv_cache_memory_bytes": "64M"}
OLD_FLAGS = {
    "--image-input-type": "pixel_values",
    "--image-token-id": 32000,
    "--image-input-shape": "1,3,336,336",
    "--image-feature-size": 65856,
}


@pytest.fixture(scope="module")
def folder(vision_model):
    return vision_model("idefics3")


@pytest.fixture(scope="module")
def server(folder):
    flags = [word for flag in OLD_FLAGS.items() for word in flag]
    with serve_tiny(folder, *flags, "--limit-mm-per-prompt", '{"image": 12}', "--served-model-name", "m") as running:
        yield running


@pytest.fixture(scope="module")
def llm(folder):
    return LLM(folder, **SMALL, limit_mm_per_prompt={"image": 8})


@pytest.fixture(scope="module")
def expected(server):
    """The chat route's prompt and text for ITEMS."""
    reply = server.post(CHAT, {"messages": user(*ITEMS), **GREEDY, "return_token_ids": True})
    assert reply["prompt_token_ids"] == processed(make_processor("idefics3"), *ITEMS)["input_ids"][0].tolist()
    text = reply["choices"][0]["message"]["content"]
    swapped = server.post(CHAT, {"messages": user("Is", SECOND, "like", FIRST, "at all?"), **GREEDY})
    assert text and text != swapped["choices"][0]["message"]["content"]
    return reply["prompt_token_ids"], text


def spelled(text_part, image_part):
    return [{"role": "user", "content": [(text_part if isinstance(it, str) else image_part)(it) for it in ITEMS]}]


def plain_text(text):
    return {"type": "text", "text": text}


def refusal(server, body, path=CHAT):
    with pytest.raises(HttpError) as caught:
        server.post(path, body)
    assert caught.value.status == 400
    return caught.value.error["message"]


def test_the_old_flags_are_ignored_with_a_line_each(server):
    assert all(server.log.count(f"Ignoring {flag}: ") == 1 for flag in OLD_FLAGS)


@pytest.mark.parametrize(
    "part",
    [
        lambda image: {"type": "image_url", "image_url": {"url": data_url(image), "detail": "high"}, "uuid": "a"},
        lambda image: {"type": "image_url", "image_url": data_url(image)},
        lambda image: {"image_url": data_url(image)},
    ],
)
def test_a_stream_of_chat(server, expected, part):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    chunks = client.chat.completions.create(model="m", messages=spelled(plain_text, part), stream=True, **GREEDY)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected[1]


def test_responses(server, expected):
    items = spelled(
        lambda text: {"type": "input_text", "text": text},
        lambda image: {"type": "input_image", "image_url": data_url(image), "detail": "auto"},
    )
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    response = client.responses.create(model="m", input=items, temperature=0, max_output_tokens=12)
    assert (response.usage.input_tokens, response.output_text) == (len(expected[0]), expected[1])


def image_block(image):
    data = base64.b64encode(encoded(image)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def test_anthropic(server, expected):
    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    for block in (image_block, lambda image: {"type": "image", "source": {"type": "url", "url": data_url(image)}}):
        messages = spelled(plain_text, block)
        assert client.messages.count_tokens(model="m", messages=messages).input_tokens == len(expected[0])
        assert server.post("/v1/messages", {"messages": messages, **GREEDY})["content"][0]["text"] == expected[1]


def test_a_tools_result_may_have_an_image(server):
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image_block(FIRST)]}
    count = server.post("/v1/messages/count_tokens", {"messages": user(result)})["input_tokens"]
    as_chat = [{"role": "tool", "content": [linked(data_url(FIRST))]}]
    assert count == server.post("/tokenize", {"messages": as_chat})["count"] > FEATURES


def test_tokenize(server, expected):
    assert server.post("/tokenize", {"messages": user(*ITEMS)})["tokens"] == expected[0]


def test_run_batch(folder, expected, tmp_path):
    batch = Batch(folder, tmp_path)
    bodies = [{"messages": user(*ITEMS)}, {"messages": user(b"GIF89a")}, {"messages": user(FIRST), "stream": True}]
    batch.write(*(row(str(index), CHAT, **body, **GREEDY) for index, body in enumerate(bodies * 3)))
    rows = batch.run("--device", "cpu", "--load-format", "auto", "--kv-cache-memory-bytes", "64M")
    responses = [one["response"] for one in sorted(rows, key=lambda one: one["custom_id"])]
    assert [response["status_code"] for response in responses] == [200, 400, 400] * 3
    assert {response["body"]["choices"][0]["message"]["content"] for response in responses[::3]} == {expected[1]}


def test_what_does_not_fit_is_refused_with_the_counts(server):
    square = picture(50, 50)  # Ten tiles.
    length = processed(make_processor("idefics3"), *[square] * 6)["input_ids"].shape[1]
    assert refusal(server, {"messages": user(*[square] * 6)}).startswith(
        f"the prompt has {length} tokens, of which 960 are for 6 images, but the context of {CONTEXT}"
    )
    assert server.post("/tokenize", {"messages": user(*[square] * 6)})["count"] == length
    assert "the first 8 of 12 images already take 1280 tokens" in refusal(server, {"messages": user(*[square] * 12)})
    assert "13 images, but --limit-mm-per-prompt allows 12" in refusal(server, {"messages": user(*[square] * 13)})
    assert "2 placeholders (<image>), but comes with 1 image" in refusal(server, {"messages": user("<image>", square)})
    server.assert_recovered()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": user(FIRST, encoded(SECOND)[:-40])}, "image 2 of 2 cannot be used: the PNG is truncated"),
        ({"messages": user({"type": "image_url"})}, "messages[0].content[0].image_url is required"),
        ({"messages": user(linked(5))}, "messages[0].content[0].image_url.url must be a string"),
        ({"messages": user({"type": "image_pil"})}, "only Python"),
        ({"messages": user({"type": "video_url"})}, "only text and image_url are supported"),
        ({"messages": user(FIRST), "truncate_prompt_tokens": 20}, "a prompt with images cannot be cut"),
        ({"messages": user(FIRST), "mm_processor_kwargs": {"crop": 1}}, 'mm_processor_kwargs has "crop"'),
        ({"messages": user(FIRST), "mm_processor_kwargs": 1}, "mm_processor_kwargs must be an object"),
    ],
)
def test_other_refusals(server, fields, message):
    assert message in refusal(server, fields)


def test_arguments_that_do_not_suit_the_model_stop_the_start(folder):
    flags = ["--device", "cpu", "--kv-cache-memory-bytes", "64M", "--mm-processor-kwargs", '{"num_crops": 4}']
    assert "num_crops" in error_of(run("serve", folder, "--port", 0, *flags))


def test_a_template_of_strings_gets_placeholders_before_the_text(vision_model, test_data):
    template = test_data / "chat-templates/vllm/template_llava.jinja"
    conversation = [
        {"role": "system", "content": "Be brief."},
        *user("Is", FIRST, "like", SECOND),
        {"role": "assistant", "content": "No."},
        *user(FIRST, SECOND, "And <image>?"),
        {"role": "assistant", "content": "Yes."},
        *user(FIRST),
    ]
    text = "<s>Be brief.USER: <image>\n<image>\nIs\nlike\nASSISTANT: No.</s>\n"
    text += "USER: <image>\nAnd <image>?\nASSISTANT: Yes.</s>\nUSER: <image>\nASSISTANT:\n"
    theirs = make_processor("llava")(text=text, images=[FIRST, SECOND, FIRST, SECOND, FIRST], add_special_tokens=False)
    with serve_tiny(vision_model("llava"), "--chat-template", template, "--limit-mm-per-prompt", "image=5") as server:
        reply = server.post(CHAT, {"messages": conversation, "max_tokens": 1, "return_token_ids": True})
    assert reply["prompt_token_ids"] == theirs["input_ids"][0]


@pytest.mark.parametrize("reason", ["preprocessor_config.json", "--language-model-only", "reads only text"])
def test_a_model_without_images_serves_text_and_says_why(folder, tmp_path, reason):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    if reason == "preprocessor_config.json":
        (tmp_path / "processor_config.json").unlink()
    elif reason == "reads only text":
        make_model(*VARIANTS["llama2"]).save_pretrained(tmp_path)
    with serve_tiny(tmp_path, *[reason] * reason.startswith("--")) as server:
        message = refusal(server, {"messages": user(FIRST)})
        assert message.startswith("images cannot be used: ") and reason in message
        assert server.post(CHAT, {"messages": user("Hi"), "max_tokens": 1})["usage"]["completion_tokens"] == 1


def generate(llm, image, text="<image>", **keywords):
    prompt = {"prompt": text, "multi_modal_data": {"image": image}}
    (output,) = llm.generate(prompt, PARAMS, use_tqdm=False, **keywords)
    return output


def test_python_takes_images_with_text_with_ids_and_in_chat(llm, folder, expected):
    text = "user:\nIs<image>like<image>at all?\nassistant:"
    data = {"multi_modal_data": {"image": [FIRST, SECOND]}}
    prompts = [{"prompt": text}, {"prompt_token_ids": make_tokenizer().encode(text)}, {"prompt_token_ids": expected[0]}]
    outputs = llm.generate([prompt | data for prompt in prompts], PARAMS, use_tqdm=False)
    mixed = user("Is", {"type": "image_pil", "image_pil": FIRST}, "like", SECOND, "at all?")
    outputs += llm.chat([mixed, spelled(plain_text, lambda image: {"image_pil": image})], PARAMS, use_tqdm=False)
    outputs.append(last_output(AsyncLLM(folder, **SMALL).generate(prompts[0] | data, PARAMS, "a")))
    assert [(output.prompt_token_ids, output.outputs[0].text) for output in outputs] == [expected] * 6
    assert outputs[0].prompt == text


def test_python_reads_a_pil_image_as_the_server_reads_its_file(llm):
    names = ["jpeg CMYK", "png alpha", "png grey alpha", "png bilevel", "png palette alpha", "png clear colour"]
    for file in [*map(FILES.get, names), png(deep(1)), encoded(RGB, "JPEG", exif=exif(6))]:
        assert generate(llm, Image.open(io.BytesIO(file))).outputs == generate(llm, file).outputs
    results = [generate(llm, image).outputs for image in (RGB, numpy.asarray(RGB), data_url(RGB), FIRST)]
    assert results[0] == results[1] == results[2] != results[3]


def test_python_takes_arguments_for_the_processor(llm):
    unsplit = {"do_image_splitting": False}
    ids = generate(llm, FIRST, mm_processor_kwargs=unsplit).prompt_token_ids
    assert ids == make_processor("idefics3")(text="<image>", images=[FIRST], **unsplit)["input_ids"][0]
    prompt = {"prompt": "<image>", "multi_modal_data": {"image": FIRST}, "mm_processor_kwargs": unsplit}
    assert llm.generate(prompt, PARAMS, use_tqdm=False)[0].prompt_token_ids == ids
    assert len(llm.chat(user(FIRST), PARAMS, mm_processor_kwargs=unsplit)[0].prompt_token_ids) < 3 * FEATURES


def test_llava_needs_no_tokenizer(vision_model):
    ids = make_tokenizer().encode("A <image>")
    prompt = {"prompt_token_ids": ids, "multi_modal_data": {"image": FIRST}}
    bare, whole = (LLM(vision_model("llava"), **SMALL, skip_tokenizer_init=skips) for skips in (True, False))
    assert len({tuple(llm.generate(prompt, PARAMS)[0].outputs[0].token_ids) for llm in (bare, whole)}) == 1


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda llm: generate(llm, 5), TypeError, "an image must be a PIL image"),
        (lambda llm: generate(llm, numpy.zeros((3, 8, 8))), ValueError, "must be uint8"),
        (lambda llm: generate(llm, Image.new("RGB", (0, 4))), ValueError, "it is empty"),
        (lambda llm: generate(llm, [FIRST, SECOND]), ValueError, "1 placeholder .* 2 images"),
        (lambda llm: generate(llm, [RGB.resize((9, 9))] * 7, "<image>" * 7), ValueError, "1120 are for 7 images"),
        (
            lambda llm: generate(llm, RGB, tokenization_kwargs={"truncate_prompt_tokens": 9}),
            ValueError,
            "cannot be cut",
        ),
        (lambda llm: llm.generate({"prompt": "", "multi_modal_data": {"video": 1}}), ValueError, "only 'image'"),
    ],
)
def test_python_errors(llm, call, kind, message):
    with pytest.raises(kind, match=message):
        call(llm)


def test_python_needs_neither_pil_nor_numpy(folder):
    script = f"""
import sys
sys.path.insert(0, {json.dumps(str(PACKAGES))})
sys.modules.update(PIL=None, numpy=None)
from octavo import LLM
prompt = {{"prompt": "<image>", "multi_modal_data": {{"image": sys.stdin.buffer.read()}}}}
print(len(LLM(sys.argv[1], **{SMALL}).generate(prompt)[0].prompt_token_ids))
"""
    result = subprocess.run([sys.executable, "-c", script, folder], input=encoded(FIRST), stdout=subprocess.PIPE)
    assert int(result.stdout) > FEATURES
