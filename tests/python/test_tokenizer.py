"""Our tokenizer against Hugging Face's."""

import json
import os
import random
import shutil

import pytest
import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from text_probe import Probe

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]%s[\p{Ll}\p{Lm}\p{Lo}\p{M}]%s(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_WORDS = CASED % ("*", "+") + "|" + CASED % ("+", "*")
O200K_WORDS += r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN3_5_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
WORDS = (
    "the quick brown Fox JUMPS it's I'LL 've a b ab aaa 1 23 4567 3.14 ! ?! ... - _ <0x41> <s> </s> <mask> "
    "<left> <right> word wor caf\xe9 cafe\u0301 \u017f \u2581 \u0120 \u4e2d\u6587 \u1100\u1161\u11a8 "
    "\U0001f98a \u0323\u0307 \ufb01 \u212b \xb2 \u0663 \ufffd \ufeff \u180e \u200d \0"
)
FRAGMENTS = [
    *WORDS.split(" "),
    *[" "] * 12,
    *["  ", "\n", "\n\n", "\r\n", "\t", "\xa0", "\x85", "\x1c", "\u3000", "\u2028"],
]


@pytest.fixture
def probe():
    with Probe() as running:
        yield running


def characters(codes):
    return [chr(code) for code in codes if not 0xD800 <= code < 0xE000]


def random_texts(count, extra=()):
    rng = random.Random(0)
    for _ in range(count):
        parts = rng.choices([*FRAGMENTS, *extra], k=rng.randrange(24))
        parts += characters(
            rng.randrange(rng.choice([0x80, 0x800, 0x20000, 0x110000])) for _ in range(rng.randrange(6))
        )
        rng.shuffle(parts)
        yield "".join(parts)


def compare(probe, folder, reference, count=300):
    size = reference.get_vocab_size()
    assert probe("load_tokenizer", folder=folder)["size"] == size
    added = reference.get_added_tokens_decoder()
    for index, text in enumerate(random_texts(count, [added[id].content for id in sorted(added)[:8]])):
        special, skip = index % 2 == 0, index % 3 == 0
        ids = reference.encode(text, add_special_tokens=special).ids
        assert probe("encode", text=text, special=special) == ids, ascii(text)
        decoded = reference.decode(ids, skip_special_tokens=skip)
        assert probe("decode", ids=ids, skip=skip) == decoded, ids
        assert probe("stream", prompt=[], ids=ids, skip=skip) == decoded, ids
    rng = random.Random(1)
    for index in range(count):
        # The low ids are the single bytes, which make broken characters.
        ids = [rng.randrange(rng.choice([300, 1100, size + 50])) for _ in range(rng.randrange(12))]
        ids.insert(rng.randrange(len(ids) + 1), rng.choice([0, *added]))
        skip = index % 2 == 0
        assert probe("decode", ids=ids, skip=skip) == reference.decode(ids, skip_special_tokens=skip), ids


def auto_tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def from_file(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture(scope="module")
def qwen(test_data, tmp_path_factory):
    """Qwen2.5's vocabulary follows from its merges."""
    folder = tmp_path_factory.mktemp("qwen")
    for name in ["merges.txt", "tokenizer_config.json"]:
        shutil.copyfile(test_data / "tokenizers/qwen2.5" / name, folder / name)
    merges = (folder / "merges.txt").read_text().splitlines()
    names = sorted(pre_tokenizers.ByteLevel.alphabet())
    names += [line.replace(" ", "") for line in merges if not line.startswith("#version")]
    (folder / "vocab.json").write_text(json.dumps({name: id for id, name in enumerate(names)}))
    return folder


@pytest.mark.download
def test_published_ids(probe, test_data, gpt2, qwen):
    data = test_data / "tokenizers"
    for name, folder in [("gpt2", gpt2), ("llama-2", data / "llama-2"), ("qwen2.5", qwen)]:
        probe("load_tokenizer", folder=folder)
        texts = (data / name / "vectors.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
        for text, line in zip(texts, (data / name / "vectors.out").read_text().splitlines(), strict=True):
            assert probe("encode", text=text, special=False) == [int(id) for id in line.split()], (name, text)
    probe("load_tokenizer", folder=data / "mistral-7b-v0.3")
    for entry in json.loads((data / "mistral-7b-v0.3/encodings.json").read_text())["entries"]:
        assert probe("encode", text=entry["text"], special=True) == entry["ids_special"]
        assert probe("decode", ids=entry["ids"], skip=False) == entry["decode"]


@pytest.mark.parametrize("name", ["llama-2", "mistral-7b-v0.3"])
def test_byte_fallback_models(probe, test_data, name):
    folder = test_data / "tokenizers" / name
    compare(probe, folder, from_file(folder))


@pytest.mark.download
@pytest.mark.parametrize(("model", "eos"), [("gpt2", 50256), ("chat_model", 2)])
def test_byte_level_models(probe, request, model, eos):
    folder = request.getfixturevalue(model)
    compare(probe, folder, from_file(folder))
    assert probe("load_tokenizer", folder=folder)["eos"] == eos


def test_qwen_from_vocab_and_merges(probe, qwen):
    compare(probe, qwen, auto_tokenizer(qwen).backend_tokenizer)


def train(normalizer=None, pre_tokenizer=None, decoder=None, alphabet=(), **options):
    """A small tokenizer whose merges cross every boundary that its stages might draw."""
    learner = tokenizers.Tokenizer(models.BPE())
    learner.normalizer = SPACES if isinstance(pre_tokenizer, pre_tokenizers.Metaspace) else normalizer
    if alphabet:
        learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=700, limit_alphabet=len(alphabet) or 120, initial_alphabet=list(alphabet), show_progress=False
    )
    learner.train_from_iterator(random_texts(200), trainer)
    model = json.loads(learner.to_str())["model"]
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256) if options.get("byte_fallback"))]
    vocab = {name: id for id, name in enumerate(dict.fromkeys([*names, *model["vocab"], "JUMPS"]))}
    tokenizer = tokenizers.Tokenizer(models.BPE(vocab, [tuple(pair) for pair in model["merges"]], **options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoder or decoders.Fuse()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def byte_level(*before, normalizer=None, ignore_merges=False, **options):
    stages = pre_tokenizers.Sequence([*before, pre_tokenizers.ByteLevel(**{"add_prefix_space": False, **options})])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return train(normalizer, stages, decoders.ByteLevel(), alphabet, ignore_merges=ignore_merges)


def sentencepiece(normalizer=None, pre_tokenizer=None, strip=1):
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * strip)
    return train(normalizer, pre_tokenizer, decoder, unk_token="<unk>", fuse_unk=True, byte_fallback=True)


def llama3():
    tokenizer = byte_level(pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"), use_regex=False, ignore_merges=True)
    template = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def with_added_tokens(tokenizer, normalized):
    flags = {"<left>": "lstrip", "<right>": "rstrip", "word": "single_word"}
    tokenizer.add_tokens([AddedToken(name, normalized=normalized, **{flag: True}) for name, flag in flags.items()])
    tokenizer.add_tokens([AddedToken(name, normalized=normalized) for name in ["wor", "cafe\u0301", "a b"]])
    # Not special if normalized: `tokenizers` fails to skip one that normalizing has changed.
    tokenizer.add_tokens(
        [AddedToken("<mask>", lstrip=True, rstrip=True, normalized=normalized, special=not normalized)]
    )
    return tokenizer


def metaspace(scheme, split):
    stage = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    return train(None, stage, decoders.Metaspace(prepend_scheme=scheme), unk_token="<unk>", fuse_unk=split)


SPACES = normalizers.Replace(" ", "\u2581")
LLAMA2_SPACES = normalizers.Sequence([normalizers.Prepend("\u2581"), SPACES])
PIPELINES = {
    "llama3": llama3,
    "gpt_oss": lambda: byte_level(pre_tokenizers.Split(Regex(O200K_WORDS), "isolated"), use_regex=False),
    "qwen3_5": lambda: byte_level(pre_tokenizers.Split(Regex(QWEN3_5_WORDS), "isolated"), use_regex=False),
    "gemma": lambda: sentencepiece(SPACES, pre_tokenizers.Split(" ", "merged_with_previous"), strip=0),
    "phi3": lambda: with_added_tokens(sentencepiece(LLAMA2_SPACES), normalized=False),
    "normalized_after_prepend": lambda: with_added_tokens(sentencepiece(LLAMA2_SPACES), normalized=True),
    "normalized_after_nfc": lambda: with_added_tokens(byte_level(normalizer=normalizers.NFC()), normalized=True),
    "nfd": lambda: byte_level(normalizer=normalizers.NFD()),
    "nfkc": lambda: byte_level(normalizer=normalizers.NFKC()),
    "prefix_space": lambda: byte_level(add_prefix_space=True),
    "digit_runs": lambda: byte_level(pre_tokenizers.Digits(individual_digits=False), use_regex=False),
    "replace_regex": lambda: byte_level(normalizer=normalizers.Replace(Regex(r"\s{2,}|^a"), "_")),
    "empty_matches": lambda: byte_level(pre_tokenizers.Split(Regex(r"\d*"), "isolated"), use_regex=False),
    "dropped_unknowns": train,
}


def check(probe, folder, tokenizer, count=150):
    tokenizer.save(str(folder / "tokenizer.json"))
    compare(probe, folder, from_file(folder), count)


@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines(probe, tmp_path, name):
    check(probe, tmp_path, PIPELINES[name]())


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(probe, tmp_path, scheme, split):
    check(probe, tmp_path, metaspace(scheme, split))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behaviors(probe, tmp_path, behavior, invert):
    check(probe, tmp_path, train(pre_tokenizer=pre_tokenizers.Split(Regex(r"[\sa]"), behavior, invert)), count=60)


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_every_character_normalizes_alike(probe, tmp_path, form):
    normalizer = getattr(normalizers, form)()
    tokenizer = byte_level()
    tokenizer.normalizer = normalizer
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    probe("load_tokenizer", folder=tmp_path)
    codes = [*range(0x3400), *range(0xA000, 0xAD00), *range(0xF900, 0x20000), *range(0x2F800, 0x2FB00)]
    # Between marks of the highest and the lowest class, and then twice in a row and after its neighbour.
    text = "".join(f"|\u0345{c}\u0334" for c in characters(codes)) + "".join(c + c for c in characters(codes))
    ours = probe("decode", ids=probe("encode", text=text, special=False), skip=False)
    expected = normalizer.normalize_str(text)
    at = len(os.path.commonprefix([ours, expected]))
    assert ascii(ours[at : at + 8]) == ascii(expected[at : at + 8])


@pytest.mark.parametrize("class_name", ["GPT2Tokenizer", "Qwen2Tokenizer"])
@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_older_files(probe, tmp_path, class_name, add_prefix_space):
    """As OPT has them."""
    tokenizer = byte_level()
    tokenizer.model.save(str(tmp_path))
    size = tokenizer.get_vocab_size()
    bos = {"__type": "AddedToken", "content": "</s>", "normalized": True}
    files = {
        "tokenizer_config": {
            "tokenizer_class": class_name,
            "add_bos_token": True,
            "add_eos_token": add_prefix_space,
            "add_prefix_space": add_prefix_space,
            "bos_token": bos,
            "model_max_length": float("inf"),
        },
        "special_tokens_map": {"eos_token": {"content": "<right>", "rstrip": True}, "pad_token": "<pad>"},
        "added_tokens": {"<mask>": size + 1, "<left>": size},
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    reference = auto_tokenizer(tmp_path)
    compare(probe, tmp_path, reference.backend_tokenizer, count=100)
    assert probe("load_tokenizer", folder=tmp_path)["eos"] == reference.eos_token_id


def test_config_adds_tokens_to_tokenizer_json_but_no_bos(probe, tmp_path):
    tokenizer = byte_level()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "add_bos_token": True,
        "bos_token": "<s>",
        "image_token": "<left>",
        "additional_special_tokens": ["<right>"],
        "added_tokens_decoder": {tokenizer.get_vocab_size(): {"content": "<mask>", "lstrip": True, "special": True}},
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    compare(probe, tmp_path, auto_tokenizer(tmp_path).backend_tokenizer, count=100)
