"""The Ascend back end, through the stand-in for CANN in tests/cann. None of this shows that an NPU agrees."""

import contextlib
import functools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from conftest import ROOT, program
from devices import serve_ids
from quantized_cases import CASES
from server import TIMEOUT
from tiny_models import edit_config, errors, pick, random_tokens, reference_logprobs, save_variant, score

TOOLKITS = program("octavo").parents[1] / "cann"
REJECTION = "CANN's stand-in rejects"
TOKENS = random_tokens(300)


@pytest.fixture(autouse=True)
def toolkit(monkeypatch):
    monkeypatch.setenv("ASCEND_TOOLKIT_HOME", str(TOOLKITS / "whole"))


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda variant: save_variant(variant, tmp_path_factory.mktemp(variant)))


def run(*arguments, **env):
    command = [program("octavo"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False, env=os.environ | env)


@contextlib.contextmanager
def serve_ascend(folder, *flags, device="ascend", pages=8, **options):
    """The stand-in must find nothing to reject, to the very end."""
    flags = ["--num-gpu-blocks-override", pages, "--max-model-len", 512, "--max-num-batched-tokens", 100, *flags]
    with serve_ids(folder, device, *flags, **options) as server:
        yield server
    assert REJECTION not in server.log


def check_rounding(scores, folder, dtype="bfloat16"):
    """As for the other back ends, the mean error against float32 is at most 1.5 times transformers' own."""
    exact = reference_logprobs(folder, TOKENS)
    ours = errors(scores, exact).mean()
    theirs = pick(reference_logprobs(folder, TOKENS, dtype) - exact, scores).abs().mean()
    print(f"mean error {ours:.2e}; transformers' {theirs:.2e}; ratio {ours / theirs:.2f}")
    assert ours <= 1.5 * theirs


def test_conformance():
    """In F16 only what differs there, and none of the cases of real sizes, which take the stand-in minutes."""
    patterns = "*_bf16:*Tiny*:*.Attention/*:*.Norms/*:*.Linears/*:*.SingleElements/*-*.Large*"
    result = run("conformance", "--device", "npu", "--filter", patterns)
    assert result.returncode == 0 and REJECTION not in result.stderr, result.stdout + result.stderr
    assert "does not promise batch invariance, so no test asks for it" in result.stdout
    passed = set(re.findall(r"^ok +\w+/(\S+)/ascend_bf16$", result.stdout, re.MULTILINE))
    needed = "TinyLlama TinyLlamaInInt4 TinyLlamaInInt8 TinyLlamaInLargerPages TinyQwen2 TinyQwen3 TinyOpt Attention"
    needed += " Norms Activations Gathers SharedPages SamplerFilters SavedLoadedAndClonedPagesMatchTheReference"
    needed += " SumsInTheOrderOfTheRanks JoinsLogitsAsFarAsTheVocabularyReaches PassesValuesFromStageToStage"
    assert {f"Conformance.{name}" for name in needed.split()} | {"Quantized.RaggedShapes"} <= passed
    # So that a new refusal cannot pass for a skip.
    reasons = set(re.findall(r"refused: (?:the Ascend back end )?([^,\n]+)", result.stdout))
    lacks = ["an FP8 cache", "sliding windows", "attention with a softcap", "attention with sinks", "sigmoid gates"]
    lacks += ["mixtures of experts", "recurrent layers", "a quantized head"]
    lacks += ["quantized weights other than INT4 and INT8"]
    assert reasons == {f"lacks {what}" for what in lacks} | {
        "takes at most 65535 rows or columns in the quantized weight",
        "CANN's paged attention takes float16 only where heads share KV heads",
    }
    print(result.stdout.splitlines()[-1])


def test_a_workspace_grows_when_an_operator_needs_more():
    result = run("conformance", "ascend", "--strict", "--filter", "*TinyLlama/*", CANN_STAND_IN_WORKSPACE="300000000")
    assert result.returncode == 0 and REJECTION not in result.stderr, result.stdout + result.stderr
    result = run("conformance", "ascend", "--filter", "*TinyLlama/*_bf16", CANN_STAND_IN_WORKSPACE=str(2**33))
    assert result.returncode == 1 and "aclrtMalloc of 8589934592 bytes failed" in result.stdout


@pytest.mark.parametrize(
    ("variant", "dtype"),
    [(name, "bfloat16") for name in ["llama2-linear-biased", "llama2", "qwen2-yarn", "qwen3", "opt", "opt-350m"]]
    + [("llama3", "float16")],
)
def test_tiny_model(folder_of, variant, dtype):
    with serve_ascend(folder_of(variant), "--dtype", dtype) as server:
        check_rounding(score(server, TOKENS, top=5), folder_of(variant), dtype)
    assert f" {dtype} weights on Ascend910B3 (CANN 9.1.0)" in server.log and "Converting" not in server.log
    assert " Ascend910B3 (CANN 9.1.0) does not promise batch invariance" in server.log


@pytest.mark.parametrize(("variant", "flags"), [("opt", []), ("llama3", ["--dtype", "half", "-tp", 4])])
def test_float16_is_converted_where_a_rank_has_a_kv_head_for_each_head(tmp_path, variant, flags):
    edit_config(save_variant(variant, tmp_path), dtype="float16")
    with serve_ascend(tmp_path, *flags, device="npu") as server:
        check_rounding(score(server, TOKENS, top=5), tmp_path)
    assert server.log.count(" Converting the model from float16 to bfloat16 (ascend: CANN's paged") == 1
    assert " bfloat16 weights" in server.log


@pytest.mark.parametrize(("variant", "flags"), [("qwen3", ["-tp", 2]), ("opt", ["-tp", 2, "-pp", 2])])
def test_several_ranks(folder_of, variant, flags):
    request = {"prompt": TOKENS[:150], "max_tokens": 6, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    with serve_ascend(folder_of(variant), *flags) as server:
        check_rounding(score(server, TOKENS, top=5), folder_of(variant))
        drawn = server.post("/v1/completions", request)["choices"][0]["token_ids"]
    exact = reference_logprobs(folder_of(variant), TOKENS[:150] + drawn)[149:-1]
    assert (exact.amax(-1) - exact[range(6), drawn]).max() < 0.1


@pytest.mark.parametrize("name", ["gptq-ordered", "awq", "gptq-8-bits-zeros", "w8a16"])
def test_quantized_checkpoint(tmp_path, name):
    packed, dense = CASES[name].save(tmp_path)
    with serve_ascend(packed, "--dtype", "bfloat16") as server:
        check_rounding(score(server, TOKENS, top=5), dense)


def test_quantizing_at_load(folder_of):
    """Four bits make 16 times the error of eight, were there no other."""
    exact, mean = reference_logprobs(folder_of("qwen3"), TOKENS), {}
    for name in ["None", "int8", "int4"]:
        with serve_ascend(folder_of("qwen3"), "--quantization", name) as server:
            mean[name] = errors(score(server, TOKENS, top=5), exact).mean()
    print(mean)
    assert mean["None"] < mean["int8"] < 4 * mean["None"] and mean["int8"] < mean["int4"] < 32 * mean["int8"]


@pytest.mark.download
def test_the_real_model_with_uneven_prompts_and_cache_hits(chat_model):
    text = transformers.AutoTokenizer.from_pretrained(chat_model)((ROOT / "LICENSE").read_text()[:4000]).input_ids
    first, others = text[:270], [text[:257], text[:140] + text[400:433], text[500:507], text[600:661]]
    request = {"max_tokens": 8, "temperature": 0, "logprobs": 5, "ignore_eos": True, "return_token_ids": True}
    request |= {"return_tokens_as_token_ids": True}
    with serve_ascend(chat_model, "--enable-prompt-tokens-details") as server, ThreadPoolExecutor() as pool:

        def complete(prompt):
            return server.post("/v1/completions", request | {"prompt": prompt})

        replies = [complete(first), *pool.map(complete, others)]
        server.assert_recovered()
    assert [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies] == [0, 256, 128, 0, 0]

    ours, theirs = [], []
    for prompt, reply in zip([first, *others], replies, strict=True):
        (choice,) = reply["choices"]
        scores = {
            (len(prompt) - 1 + step, int(token.removeprefix("token_id:"))): logprob
            for step, top in enumerate(choice["logprobs"]["top_logprobs"])
            for token, logprob in top.items()
        }
        exact = reference_logprobs(chat_model, prompt + choice["token_ids"])
        ours.append(errors(scores, exact))
        theirs.append(pick(reference_logprobs(chat_model, prompt + choice["token_ids"], "bfloat16") - exact, scores))
    mine, usual = torch.cat(ours).mean(), torch.cat(theirs).abs().mean()
    print(f"mean error {mine:.2e}; transformers' {usual:.2e}; ratio {mine / usual:.2f}")
    assert mine <= 1.5 * usual


def listing(**env):
    return re.search(r"^ascend .*\n((?: .*\n)*)", run("devices", **env).stdout, re.MULTILINE)[1]


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend910B4-1", "Ascend910B2C", "Ascend910_9391"])
def test_an_a2_or_a3_is_listed(chip):
    text = listing(CANN_STAND_IN_CHIP=chip, CANN_STAND_IN_DEVICES="2", CANN_STAND_IN_VERSION="10.0.0-beta.1")
    assert re.findall(rf"device (\d) +{chip} \(CANN 10.0.0-beta.1\)", text) == ["0", "1"]
    assert re.search(r"dtypes +bfloat16, float16\n +pages +128 tokens\n +lacks +batch invariance", text)


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        ("CANN_STAND_IN_CHIP", chip, f"the chip is an {chip}, but only Atlas A2")
        for chip in ["Ascend310P3", "Ascend910A", "Ascend910B", "Ascend910ProB", "Ascend950PR_9599"]
    ]
    + [
        ("CANN_STAND_IN_VERSION", "8.3.RC1", "CANN 9.1 or later is needed, but this is 8.3.RC1"),
        ("CANN_STAND_IN_VERSION", "9.0.1", "CANN 9.1 or later is needed, but this is 9.0.1"),
        ("CANN_STAND_IN_DEVICES", "0", "no NPU is visible"),
        (
            "ASCEND_TOOLKIT_HOME",
            str(TOOLKITS / "incomplete"),
            "CANN 9.1.0 lacks aclnnSwiGlu, aclnnScatterPaKvCacheGetWorkspaceSize, aclnnScatterPaKvCache\n",
        ),
    ],
)
def test_an_unfit_machine_is_refused(folder_of, setting, value, reason):
    assert f"unavailable  {reason}" in listing(**{setting: value})
    result = run(
        "serve", folder_of("qwen3"), "--skip-tokenizer-init", "--port", 0, "--device", "npu", **{setting: value}
    )
    assert result.returncode == 1 and f" ascend: {reason}" in result.stderr


@pytest.mark.skipif(os.environ.get("ASCEND_HOME_PATH") is not None, reason="this machine has CANN")
@pytest.mark.parametrize("library", ["libascendcl.so", "libnnopbase.so", "libopapi.so", "libhccl.so"])
def test_a_missing_library_is_named(folder_of, tmp_path, library):
    (tmp_path / "lib64").mkdir()
    for path in (TOOLKITS / "whole/lib64").iterdir():
        if path.name != library:
            (tmp_path / "lib64" / path.name).symlink_to(path)
    plan = ["plan", folder_of("qwen3"), "--device", "ascend"]
    assert f"CANN's {library} does not load" in run(*plan, "-tp", 2, ASCEND_TOOLKIT_HOME=str(tmp_path)).stderr
    assert (run(*plan, ASCEND_TOOLKIT_HOME=str(tmp_path)).returncode == 0) == (library == "libhccl.so")


@pytest.mark.parametrize(
    ("variant", "flags", "reason"),
    [
        ("mistral", [], "lacks sliding windows, and so takes at most 41 positions here"),
        ("mixtral", [], "lacks mixtures of experts"),
        ("qwen3", ["--block-size", 16], "needs a page size that is a multiple of 128, not 16"),
        ("qwen3", ["--kv-cache-dtype", "fp8"], "lacks an FP8 cache"),
        ("qwen3", ["--quantization", "fp8"], "lacks quantized weights other than INT4 and INT8, for model.layers.0"),
        ("qwen3", ["--dtype", "float32"], "which Ascend910B3 (CANN 9.1.0) does not support"),
        ("qwen3", ["--enable-lora"], "does not support --enable-lora"),
        ("qwen3", ["-tp", 4], "this host has 4 ranks but only 2 visible NPUs"),
    ],
)
def test_what_it_cannot_run_is_named(folder_of, variant, flags, reason):
    result = run("plan", folder_of(variant), "--device", "ascend", *flags, CANN_STAND_IN_DEVICES="2")
    assert result.returncode in (1, 2) and reason in result.stderr


def test_the_check_against_headers(tmp_path):
    """On a few declarations of our own making, some of them wrong."""
    (tmp_path / "made_up.h").write_text("""
        #include <stddef.h>
        #include <stdint.h>
        typedef int aclError;
        typedef long aclnnStatus;
        typedef enum { ACL_FLOAT, ACL_FLOAT16, ACL_BF16 = 28 } aclDataType;
        #define ACL_PKG_VERSION_MAX_SIZE 128
        aclError aclrtFree(void *memory);
        aclError aclrtGetDeviceCount(int32_t *count);
        // aclError aclInit(const char *path);
    """)
    result = subprocess.run([sys.executable, ROOT / "tools/check_cann.py", tmp_path], capture_output=True, text=True)
    verdicts = {name: verdict for verdict, name in re.findall(r"^([a-zA-Z]+) +(\w+)", result.stdout, re.MULTILINE)}
    assert result.returncode == 1, result.stderr
    assert {name for name, verdict in verdicts.items() if verdict == "DIFFERS"} == {
        "aclnnStatus",
        "ACL_BF16",
        "aclrtGetDeviceCount",
    }
    for name in ["aclError", "aclDataType", "ACL_FLOAT16", "ACL_PKG_VERSION_MAX_SIZE", "aclrtFree"]:
        assert verdicts[name] == "agrees"
    # It leaves out no function that the back end looks for.
    exported = subprocess.check_output(
        ["nm", "-D", "--defined-only", TOOLKITS / "whole/lib64/libascendcl.so"], text=True
    )
    assert {"aclInit", "HcclAllGather"} <= set(re.findall(r" T (\w+)", exported)) <= set(verdicts)
    assert verdicts["aclInit"] == "absent"
