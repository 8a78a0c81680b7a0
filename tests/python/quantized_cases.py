"""Tiny quantized checkpoints of every layout, and transformers' answers where inputs or the cache are rounded."""

import os
import re
from dataclasses import dataclass, field
from functools import partial

import torch
import transformers

from quantized import BLOCK, CHANNEL, FP8_MAX, TENSOR, Scheme, input_scale, save_quantized, scheme_of
from tiny_models import DELTA_NET, QWEN3_MOE, ROTARY, VARIANTS, load_reference, make_model, random_tokens

TOKENS = random_tokens(150)
TOLERANCE = 1e-4
CPU_INPUT_GROUP = 32

WIDE = {**ROTARY, "hidden_size": 256, "intermediate_size": 384}
MODELS = VARIANTS | {
    "llama": ("llama", WIDE),
    "biased": ("qwen2", WIDE),
    # Groups of 48 divide it, and those of 128 do not.
    "ragged": ("llama", {**VARIANTS["smollm2"][1], "intermediate_size": 288}),
    # Its MLP is not a multiple of 32 wide.
    "odd": ("llama", ROTARY),
    "experts": ("qwen3_moe", {**QWEN3_MOE, "hidden_size": 256, "moe_intermediate_size": 128, "norm_topk_prob": True}),
    # Blocks of 128 rows straddle its queries and gates.
    "striped": ("qwen3_5_text", {**DELTA_NET, "head_dim": 64, "intermediate_size": 256}),
    "shared-expert": VARIANTS["qwen3.5-moe-multimodal"],
}

gptq, gptq_v2, compressed = (partial(Scheme, method) for method in ("gptq", "gptq_v2", "compressed-tensors"))
awq = partial(Scheme, "awq", symmetric=False)
fp8 = partial(Scheme, "fp8", "fp8", inputs="dynamic")
W8A8, FP8_DYNAMIC = (compressed(kind, CHANNEL, inputs="dynamic") for kind in ("int8", "fp8"))


@dataclass
class Case:
    model: str
    scheme: Scheme
    exceptions: dict = field(default_factory=dict)

    def save(self, parent, extreme_zeros=True):
        """The folders of the checkpoint, and of its dequantized weights."""
        folders = parent / "packed", parent / "dense"
        save_quantized(make_model(*MODELS[self.model]), *folders, self.scheme, self.exceptions, extreme_zeros)
        return folders


CASES = {
    "gptq": Case("llama", gptq()),
    "gptq-zeros": Case("biased", gptq(group=32, symmetric=False)),
    "gptq-v2-zeros": Case("llama", gptq_v2(group=64, symmetric=False)),
    "gptq-channel": Case("llama", gptq(group=CHANNEL, symmetric=False)),
    "gptq-16": Case("llama", gptq(group=16, symmetric=False)),
    "gptq-48": Case("ragged", gptq_v2(group=48)),
    "gptq-256": Case("llama", gptq(group=256)),
    "gptq-ragged": Case("ragged", gptq(symmetric=False)),
    "gptq-odd": Case("odd", gptq(group=64)),
    "gptq-8-bits": Case("llama", gptq("int8")),
    "gptq-8-bits-zeros": Case("ragged", gptq("int8", 32, symmetric=False)),
    "gptq-v2-8-bits-channel": Case("llama", gptq_v2("int8", CHANNEL, symmetric=False)),
    "gptq-ordered": Case("biased", gptq(order="shared")),
    "gptq-ordered-ragged": Case("ragged", gptq("int8", symmetric=False, order="shared")),
    "gptq-ordered-apart": Case("biased", gptq(group=32, symmetric=False, order="apart")),
    "gptq-dynamic": Case(
        "biased",
        gptq(),
        {
            r".*\.0\..*k_proj": None,
            r".*\.1\.mlp\.up": gptq("int8", 32, symmetric=False),
            r".*\.1\..*(v|o)_proj": gptq(group=64, symmetric=False, order="shared"),
        },
    ),
    "gptq-head": Case("llama", gptq(), {"lm_head": gptq("int8", 32, order="shared")}),
    "gptq-gpt2": Case("gpt2", gptq(group=32, symmetric=False, order="shared")),
    "gptq-opt": Case("opt", gptq(group=32)),
    "gptq-phi3": Case("phi3", gptq(group=64, order="shared")),
    "gptq-striped": Case("striped", gptq(group=32, symmetric=False, order="shared")),
    "gptq-experts": Case("experts", gptq()),
    "gptq-experts-ordered": Case("mixtral", gptq(group=32, symmetric=False, order="shared")),
    "gptq-experts-8-bit-down": Case("experts", gptq(), {".*down_proj": gptq("int8", 64)}),
    "gptq-plain-shared-expert": Case("shared-expert", gptq(group=32), {".*shared_expert": None, ".*attn": None}),
    "awq": Case("biased", awq()),
    "awq-symmetric": Case("ragged", awq(group=32, symmetric=True)),
    "awq-striped": Case("striped", awq(group=64), {r".*\.0\.": None}),
    "awq-shared-expert": Case("shared-expert", awq(group=64)),
    "w4a16": Case("llama", compressed()),
    "w4a16-zeros": Case("phi3", compressed(group=16, symmetric=False)),
    "w4a16-ordered": Case("llama", compressed(order="shared")),
    "w4a16-head": Case("llama", compressed(symmetric=False), {"lm_head": compressed(symmetric=False)}),
    "w4a16-gemma": Case("gemma3-multimodal", compressed(group=CHANNEL)),
    "w8a16": Case("ragged", compressed("int8", CHANNEL)),
    "w8a16-experts": Case("mixtral", compressed("int8", 32, symmetric=False)),
    "w8a8": Case("biased", W8A8),
    "w8a8-static": Case("llama", compressed("int8", TENSOR, inputs="static")),
    "w8a8-zeros": Case("llama", compressed("int8", CHANNEL, symmetric=False, inputs="dynamic")),
    "w8a8-experts": Case("experts", W8A8),
    "fp8-dynamic": Case("biased", FP8_DYNAMIC),
    "fp8-static": Case("llama", compressed("fp8", TENSOR, inputs="static")),
    "fp8-weights-only": Case("odd", compressed("fp8", CHANNEL)),
    "fp8-compressed-blocks": Case("llama", compressed("fp8", BLOCK, inputs="dynamic")),
    "fp8-plain-shared-expert": Case("shared-expert", FP8_DYNAMIC, {".*shared_expert": None}),
    "mixed-precision": Case(
        "llama", compressed(), {".*self_attn.[qk]": FP8_DYNAMIC, ".*down_proj": W8A8, r".*\.1\.mlp\.gate": None}
    ),
    "fp8-tensor": Case("biased", fp8(TENSOR)),
    "fp8-tensor-static": Case("phi3", fp8(TENSOR, inputs="static")),
    "fp8-tensor-experts": Case("mixtral", fp8(TENSOR, inputs="static")),
    "fp8-channel": Case("ragged", fp8(CHANNEL)),
    "fp8-blocks": Case("llama", fp8(BLOCK)),
    "fp8-blocks-ragged": Case("ragged", fp8(BLOCK)),
    "fp8-blocks-phi3": Case("phi3", fp8(BLOCK)),
    "fp8-blocks-striped": Case("striped", fp8(BLOCK)),
    "fp8-blocks-experts": Case("experts", fp8(BLOCK)),
    "fp8-blocks-shared-expert": Case("shared-expert", fp8(BLOCK)),
}


def round_numbers(values, kind, group=None, scale=None):
    """As OctavoFormat says: by `scale`, or else by the largest of each group, which is the whole row by default."""
    limit, parts = FP8_MAX if kind == "fp8" else 127, []
    for part in values.float().split(group or values.shape[-1], -1):
        step = scale or (part.abs().amax(-1, keepdim=True) / limit).clamp(min=1e-30)
        steps = (part / step).clamp(-limit, limit)
        parts.append(step * (steps.to(torch.float8_e4m3fn).float() if kind == "fp8" else steps.round()))
    return torch.cat(parts, -1).to(values.dtype)


def has_fp8_units(server):
    return "sm_90" in server.log and os.environ.get("OCTAVO_CUDA_PORTABLE") != "1"


def input_rounding(module, scheme, device, fp8_units):
    """What a device does in 16 bits to the input of a quantized module, as docs/quantization.md has it."""
    is_int8 = scheme.kind == "int8" and scheme.symmetric and scheme.group in (CHANNEL, TENSOR)
    if scheme.inputs and "expert" not in module and (is_int8 or (scheme.kind == "fp8" and fp8_units)):
        scale = input_scale(module, scheme).item() if scheme.inputs == "static" else None
        return partial(round_numbers, kind=scheme.kind, group=128 if scheme.group == BLOCK else None, scale=scale)
    if device == "cpu" and scheme.kind != "fp8":
        return partial(round_numbers, kind="int8", group=CPU_INPUT_GROUP)
    return None


class RoundedInputs(torch.overrides.TorchFunctionMode):
    """Hooks would not do: an expert in transformers is no module, but a slice of a parameter."""

    def __init__(self, model, rounding_of):
        super().__init__()
        self.roundings = {
            id(parameter): rounding_of(name.removesuffix(".weight")) for name, parameter in model.named_parameters()
        }

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        if (at := {torch.nn.functional.linear: 0, torch.addmm: 1}.get(function)) is not None:
            values, weight = args[at : at + 2]
            if rounding := self.roundings.get(id(weight)) or self.roundings.get(id(weight._base)):
                args = (*args[:at], rounding(values), *args[at + 1 :])
        return function(*args, **(kwargs or {}))


def case_rounding(case, device, server):
    def rounding_of(module):
        scheme = scheme_of(re.sub("gate_up_proj$", "up_proj", module), case.scheme, case.exceptions)
        return scheme and input_rounding(module, scheme, device, has_fp8_units(server))

    return rounding_of


def fp8_cache(config, scales):
    """`scales` gives those of a layer's keys and values."""
    cache = transformers.DynamicCache(config=config)
    store = cache.update

    def update(keys, values, layer, *args, **kwargs):
        rounded = (round_numbers(part, "fp8", scale=s) for part, s in zip((keys, values), scales(layer), strict=True))
        return store(*rounded, layer, *args, **kwargs)

    cache.update = update
    return cache


@torch.no_grad()
def rounded_logprobs(folder, dtype, rounding_of=lambda _module: None, cache_scales=None):
    model = load_reference(folder, getattr(torch, dtype))
    cache = cache_scales and fp8_cache(model.config, cache_scales)
    with RoundedInputs(model, rounding_of):
        return model(torch.tensor([TOKENS]), past_key_values=cache).logits[0].double().log_softmax(-1)
