"""Tiny random checkpoints of the families that take images, each with a tokenizer and a processor."""

import tokenizers
import torch
import transformers

# The package itself offers this one only with torchvision, which it does not use.
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from devices import SHARING
from server import serve
from tiny_models import GEMMA3, ROTARY, load_reference, make_model

CHAT = "/v1/chat/completions"
SIDE = 32
FEATURES = 16  # Of a tile.
CONTEXT = 1024

ROLES = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
MARKERS = {"image_token": "<image>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
SPECIAL = ["<pad>", "<s>", "</s>", *MARKERS.values(), "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
SPECIAL += [f"<row_{row}_col_{column}>" for row in range(1, 4) for column in range(1, 4)]
IMAGE_TOKEN, BOI_TOKEN, EOI_TOKEN = map(SPECIAL.index, MARKERS.values())

TEXT = {**ROTARY, "model_type": "llama", "max_position_embeddings": CONTEXT}
TOWER = {"hidden_size": 128, "intermediate_size": 160, "num_hidden_layers": 3, "num_attention_heads": 2}
CLIP = {**TOWER, "model_type": "clip_vision_model", "image_size": SIDE, "patch_size": 8}
# Heads of 72, as SigLIP has.
SIGLIP = {**TOWER, "hidden_size": 144, "num_hidden_layers": 2, "image_size": SIDE, "patch_size": 4}
PINPOINTS = [[SIDE * rows, SIDE * columns] for rows, columns in [(1, 2), (2, 1), (2, 2), (3, 1), (1, 3)]]
LLAVA = {"text_config": TEXT, "vision_config": CLIP, "image_token_index": IMAGE_TOKEN}
IDEFICS3 = {"text_config": TEXT, "vision_config": SIGLIP, "image_token_id": IMAGE_TOKEN, "scale_factor": 2}
FAMILIES = {
    "llava": LLAVA,
    "llava_next": {**LLAVA, "image_grid_pinpoints": PINPOINTS},
    "gemma3": {
        "text_config": {**GEMMA3, "max_position_embeddings": CONTEXT},
        "vision_config": {**SIGLIP, "vision_use_head": False},
        "mm_tokens_per_image": FEATURES,
        "image_token_index": IMAGE_TOKEN,
        "boi_token_index": BOI_TOKEN,
        "eoi_token_index": EOI_TOKEN,
    },
    "idefics3": IDEFICS3,
    "smolvlm": IDEFICS3,
}


def placeholder_of(family):
    return MARKERS["boi_token" if family == "gemma3" else "image_token"]


def template_of(family):
    return (
        "{{ bos_token }}{% for message in messages %}{{ message.role }}:\n{% for part in message.content %}"
        f"{{{{ '{placeholder_of(family)}' if part.type == 'image' else part.text }}}}"
        "{% endfor %}{% endfor %}{{ '\n' }}assistant:"
    )


def make_tokenizer():
    """Of bytes, but like Gemma's it has tokens for runs of line breaks."""
    merges = [("Ċ", "Ċ"), ("ĊĊ", "ĊĊ"), ("ĊĊ", "Ċ")]
    names = [*SPECIAL, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({name: index for index, name in enumerate(names)}, merges))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    core.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **ROLES, **MARKERS)


def make_processor(family, kind=None, **settings):
    """`kind` names another class of image processor, and `settings` go to it."""
    shared = {"tokenizer": make_tokenizer(), "chat_template": template_of(family)}
    square = {"height": SIDE, "width": SIDE}

    def images(default, **usual):
        return getattr(transformers, f"{kind or default}ImageProcessorPil")(**usual | settings)

    if family == "gemma3":
        return transformers.Gemma3Processor(images("Gemma3", size=square), image_seq_length=FEATURES, **shared)
    if family in ("idefics3", "smolvlm"):
        sizes = {"size": {"longest_edge": 3 * SIDE}, "max_image_size": {"longest_edge": SIDE}}
        return transformers.Idefics3Processor(
            Idefics3ImageProcessorPil(**sizes | settings), image_seq_len=FEATURES, **shared
        )
    shared |= {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    sizes = {"size": {"shortest_edge": SIDE}, "crop_size": square}
    if family == "llava":
        return transformers.LlavaProcessor(images("CLIP", **sizes), **shared)
    return transformers.LlavaNextProcessor(images("LlavaNext", image_grid_pinpoints=PINPOINTS, **sizes), **shared)


def save_family(family, folder, processor=None, **fields):
    make_model(family, FAMILIES[family] | fields).save_pretrained(folder)
    (processor or make_processor(family)).save_pretrained(folder)
    return folder


def serve_tiny(folder, *flags, device="cpu", env=None, **options):
    size = [] if "--num-gpu-blocks-override" in flags else ["--kv-cache-memory-bytes", "64M"]
    return serve(folder, "--device", device, *size, *flags, env=SHARING | (env or {}), **options)


def processed(processor, *items, **kwargs):
    """transformers' inputs for the conversation `user(*items)`."""
    content = [{"type": "text", "text": item} if isinstance(item, str) else {"type": "image"} for item in items]
    text = processor.apply_chat_template([{"role": "user", "content": content}])
    images = [item for item in items if not isinstance(item, str)]
    return processor(text=text, images=images, add_special_tokens=False, return_tensors="pt", **kwargs)


@torch.no_grad()
def reference_logprobs(folder, inputs, dtype=torch.float32):
    """For each position, the logprob of every next token."""
    inputs = {name: value.to(dtype) if value.is_floating_point() else value for name, value in inputs.items()}
    return load_reference(folder, dtype)(**inputs).logits[0].double().log_softmax(-1)


def score(server, messages, **fields):
    """The prompt's ids, and its logprobs as {(position that predicts, token): logprob}."""
    body = {"messages": messages, "max_tokens": 1, "prompt_logprobs": 5, "return_token_ids": True, **fields}
    reply = server.post(CHAT, body)
    rows = enumerate(reply["prompt_logprobs"][1:])
    scores = {(row, int(token)): entry["logprob"] for row, entries in rows for token, entry in entries.items()}
    return reply["prompt_token_ids"], scores


def answer(server, messages, **fields):
    """A reply's tokens with their logprobs, and how much of the prompt was cached."""
    body = {"messages": messages, "max_tokens": 6, "ignore_eos": True, "seed": 0, "logprobs": True, **fields}
    reply = server.post(CHAT, body | {"return_tokens_as_token_ids": True})
    tokens = [(entry["token"], entry["logprob"]) for entry in reply["choices"][0]["logprobs"]["content"]]
    return tokens, reply["usage"]["prompt_tokens_details"]["cached_tokens"]
