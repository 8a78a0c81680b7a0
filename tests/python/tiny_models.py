"""Tiny random checkpoints of every family, and transformers' answers for them."""

import torch
import transformers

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
}


def make_model(model_type, fields):
    """Its weights are large enough that attention is sharp and every bias and norm matters, and exact in BF16."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, bos_token_id=1, eos_token_id=2, **fields)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            values = 0.2 * torch.randn_like(parameter) + name.endswith("weight")
        else:
            values = 1.3 * config.hidden_size**-0.5 * torch.randn_like(parameter)
        parameter.data.copy_(values.bfloat16())
    return model


def random_tokens(count, seed=0):
    return torch.randint(3, VOCABULARY, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


@torch.no_grad()
def reference_logprobs(folder, tokens, dtype="float32", device="cpu"):
    """For each position, the logprob of every next token."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).to(device)
    return model(torch.tensor([tokens], device=device)).logits[0].double().log_softmax(-1).cpu()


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
