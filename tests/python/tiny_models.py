"""Tiny random checkpoints of every family, and transformers' answers for them."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

transformers.logging.disable_progress_bar()

VOCABULARY = 509
ROTARY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 176,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
GPT2 = {"vocab_size": VOCABULARY, "n_embd": 128, "n_layer": 2, "n_head": 2, "n_positions": 512}
OPT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 160,
    "ffn_dim": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 512,
}


def rope(kind, **fields):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **fields}}


LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64)
# Neither a multiple of a page nor of a tile.
WINDOW = {"sliding_window": 41}
GEMMA = {**ROTARY, **WINDOW, "query_pre_attn_scalar": 48, "head_dim": 64}
GEMMA3 = {
    **GEMMA,
    "num_hidden_layers": 3,
    "sliding_window_pattern": 3,
    "rope_local_base_freq": 700.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
SIGLIP = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 32,
}
EXPERT_COUNT = 8
EXPERTS = {**ROTARY, "intermediate_size": 96, "num_experts": EXPERT_COUNT, "num_experts_per_tok": 2}
QWEN3_MOE = {**EXPERTS, "head_dim": 64, "moe_intermediate_size": 64, "num_experts_per_tok": 3}
GPT_OSS = {**EXPERTS, **WINDOW, "head_dim": 64, **rope("yarn", factor=4.0, original_max_position_embeddings=128)}
DELTA_NET = {
    **ROTARY,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 256,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 3,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
DELTA_NET_EXPERTS = {
    **DELTA_NET,
    **{key: QWEN3_MOE[key] for key in ("head_dim", "num_experts", "num_experts_per_tok", "moe_intermediate_size")},
    "shared_expert_intermediate_size": 128,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "attention_bias": True,
}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 128}


def longrope(pairs, trained):
    short, long = ([1 + slope * pair for pair in range(pairs)] for slope in (0.02, 0.3))
    return {**rope("longrope", short_factor=short, long_factor=long), "original_max_position_embeddings": trained}


VARIANTS = {
    "llama2": ("llama", {**ROTARY, "num_key_value_heads": 4}),
    "llama2-linear-biased": (
        "llama",
        {**ROTARY, **rope("linear", factor=4.0), "attention_bias": True, "mlp_bias": True},
    ),
    "llama3": ("llama", {**ROTARY, **LLAMA3, "head_dim": 128, "num_key_value_heads": 1}),
    "smollm2": (
        "llama",
        {**ROTARY, "hidden_size": 192, "num_attention_heads": 3, "num_key_value_heads": 1, "tie_word_embeddings": True},
    ),
    "qwen2": ("qwen2", {**ROTARY, "sliding_window": 16, "use_sliding_window": False}),
    "qwen2-yarn": ("qwen2", {**ROTARY, **rope("yarn", factor=4.0, original_max_position_embeddings=128)}),
    "qwen3": ("qwen3", {**ROTARY, "head_dim": 64}),
    "gpt2": ("gpt2", GPT2),
    "gpt2-scaled-by-depth": (
        "gpt2",
        {**GPT2, "scale_attn_by_inverse_layer_idx": True, "n_inner": 200, "activation_function": "gelu"},
    ),
    "opt": ("opt", OPT),
    "opt-350m": ("opt", {**OPT, "do_layer_norm_before": False, "word_embed_proj_dim": 96}),
    "mistral": ("mistral", {**ROTARY, **WINDOW}),
    "qwen3-sliding": ("qwen3", {**ROTARY, **WINDOW, "use_sliding_window": True, "max_window_layers": 1}),
    "phi3": ("phi3", {**ROTARY, **WINDOW, "hidden_size": 192, "num_attention_heads": 2}),
    "phi4-mini": ("phi3", {**ROTARY, **longrope(12, 400), "partial_rotary_factor": 0.75, "tie_word_embeddings": True}),
    "gemma2": ("gemma2", {**GEMMA, "head_dim": 256, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0}),
    "gemma3": ("gemma3_text", {**GEMMA3, "head_dim": 256, "num_key_value_heads": 1, "query_pre_attn_scalar": 168}),
    "gemma3-multimodal": ("gemma3", {"text_config": GEMMA3, "vision_config": SIGLIP, "mm_tokens_per_image": 4}),
    "mixtral": ("mixtral", {**EXPERTS, **WINDOW}),
    "qwen3-moe": ("qwen3_moe", {**QWEN3_MOE, "norm_topk_prob": True}),
    "qwen3-moe-sparse": (
        "qwen3_moe",
        {**QWEN3_MOE, **WINDOW, "use_sliding_window": True}
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "gpt-oss": ("gpt_oss", GPT_OSS),
    "gpt-oss-mxfp4": ("gpt_oss", GPT_OSS),
    "qwen3.5": ("qwen3_5_text", DELTA_NET),
    "qwen3.5-moe-multimodal": ("qwen3_5_moe", {"text_config": DELTA_NET_EXPERTS, "vision_config": QWEN_VISION}),
}


def draw_parameter(name, parameter, config):
    noise = torch.randn_like(parameter)
    if name.endswith("sinks"):
        return noise + 4
    if name.endswith("A_log"):  # Memories of a few tokens to a few hundred.
        return 1.5 * noise - 3
    if name.endswith("conv1d.weight"):
        return 0.5 * noise
    if parameter.dim() == 1 or name.endswith("bias"):
        return 0.2 * noise + parameter.mean().round()
    gain = 1.3
    if config.model_type == "gpt_oss" and "experts" in name:  # So that its clamps act.
        gain = 4 if "gate_up" in name else 0.15
    return gain * config.hidden_size**-0.5 * noise


def keep_routing_clear_of_ties(model, config):
    """Rounding flips a near tie between experts, after which two right answers differ by any amount.

    So the stream's first numbers are left to the embedding, which gives each token a ranking in even steps. Routers
    follow it, each in its own order, and their other weights are small enough to move only the shares.
    """
    ranked = slice(EXPERT_COUNT)
    for name, parameter in model.named_parameters():
        values = parameter.data
        if name.endswith("embed_tokens.weight"):
            values[:, ranked] = (torch.rand(len(values), EXPERT_COUNT).argsort() - EXPERT_COUNT / 2) / 4
        elif name.endswith("post_attention_layernorm.weight"):
            values[ranked] = values.mean().round()
        elif name.endswith(("mlp.gate.weight", "router.weight")):
            values /= 32
            values[:, ranked] = 6 * torch.eye(EXPERT_COUNT)[torch.randperm(EXPERT_COUNT)]
        elif name.endswith("router.bias"):
            values /= 4
        elif any(writer in name for writer in ("o_proj", "out_proj", "down_proj")):
            is_transposed = config.model_type == "gpt_oss" and "down_proj" in name
            (values if is_transposed or name.endswith("bias") else values.mT)[..., ranked] = 0


def auto_class(config):
    is_multimodal = hasattr(config, "vision_config")
    return transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM


def has_experts(config):
    return hasattr(config.get_text_config(), "num_experts_per_tok")


def make_model(model_type, fields):
    """Its weights are large enough that attention is sharp and every bias and norm matters, and exact in BF16."""
    torch.manual_seed(0)
    fields = json.loads(json.dumps(fields))  # transformers writes into them.
    config = transformers.AutoConfig.for_model(model_type, bos_token_id=1, eos_token_id=2, pad_token_id=None, **fields)
    model = auto_class(config).from_config(config).eval()
    for name, parameter in model.named_parameters():
        parameter.data.copy_(draw_parameter(name, parameter, config.get_text_config()).bfloat16())
    if has_experts(config):
        keep_routing_clear_of_ties(model, config)
    return model


def edit_config(folder, **fields):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def edit_tensors(folder, edit):
    """`edit` takes a name and a tensor, and gives those to store in their place."""
    path = folder / "model.safetensors"
    edited = {new: value.contiguous() for entry in load_file(path).items() for new, value in edit(*entry).items()}
    save_file(edited, path, metadata={"format": "pt"})


def pack_at_random(name, tensor):
    """For a stack of gpt-oss's experts, MXFP4 numbers of about its size, with zeros for its outputs that are zero."""
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: tensor}
    experts, columns, rows = tensor.shape
    blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
    blocks[~tensor.any(1)] = 0
    scales = 127 + (tensor.std() / 4).log2().round() + torch.randint(-1, 2, blocks.shape[:-1])
    return {f"{name}_blocks": blocks, f"{name}_scales": scales.to(torch.uint8)}


def save_variant(name, folder, instead=None):
    """`instead` takes the place of its entry in VARIANTS."""
    make_model(*instead or VARIANTS[name]).save_pretrained(folder)
    if name.endswith("mxfp4"):
        edit_tensors(folder, pack_at_random)
        edit_config(folder, quantization_config={"quant_method": "mxfp4"})
    return folder


def random_tokens(count, seed=0):
    return torch.randint(3, VOCABULARY, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def load_reference(folder, dtype):
    config = transformers.AutoConfig.from_pretrained(folder)
    options = {"experts_implementation": "eager"} if has_experts(config) else {}
    if config.model_type == "gemma2":  # The default leaves its softcap out.
        options["attn_implementation"] = "eager"
    if hasattr(config, "quantization_config"):
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    model = auto_class(config).from_pretrained(folder, dtype=dtype, **options)
    for parameter in model.parameters():
        if parameter.dtype == torch.bfloat16:  # As dequantized ones are, whatever was asked for.
            parameter.data = parameter.data.to(dtype)
    return model


@torch.no_grad()
def reference_logprobs(folder, tokens, dtype="float32", device="cpu"):
    """For each position, the logprob of every next token."""
    model = load_reference(folder, getattr(torch, dtype)).to(device)
    return model(torch.tensor([tokens], device=device)).logits[0].double().log_softmax(-1).cpu()


@torch.no_grad()
def router_scores(folder, tokens, dtype):
    """By layer, token and expert."""
    model, scores = load_reference(folder, dtype), []
    for name, module in model.named_modules():
        if name.endswith(("mlp.gate", "mlp.router")):
            module.register_forward_hook(lambda _module, _inputs, outputs: scores.append(outputs[0].float()))
    model(torch.tensor([tokens]))
    return torch.stack(scores)


def score(server, tokens, top=0):
    """Octavo's prompt logprobs, as {(position that predicts, token): logprob}."""
    reply = server.post("/v1/completions", {"prompt": tokens, "max_tokens": 1, "prompt_logprobs": top})
    first, *rest = reply["choices"][0]["prompt_logprobs"]
    assert first is None and len(rest) == len(tokens) - 1
    assert all(str(token) in entries for token, entries in zip(tokens[1:], rest, strict=True))
    return {(row, int(token)): entry["logprob"] for row, entries in enumerate(rest) for token, entry in entries.items()}


def pick(logprobs, scores):
    """The entries of a reference that `scores` has, in its order."""
    rows, tokens = zip(*scores, strict=True)
    return logprobs[list(rows), list(tokens)]


def errors(scores, logprobs):
    return (torch.tensor(list(scores.values()), dtype=torch.double) - pick(logprobs, scores)).abs()
