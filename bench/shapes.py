"""The shapes of the models that the benchmarks run, and random checkpoints of them."""

import json
import math
import struct
from pathlib import Path
from typing import Any

Config = dict[str, Any]

LLAMA_8B: Config = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 8192,
    },
}
LLAMA_1B: Config = LLAMA_8B | {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "head_dim": 64,
    "rope_scaling": None,
    "tie_word_embeddings": True,
}
QWEN3_06B: Config = {
    "model_type": "qwen3",
    "dtype": "bfloat16",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000,
    "tie_word_embeddings": True,
}

GPT_OSS_20B: Config = {
    "model_type": "gpt_oss",
    "vocab_size": 201088,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_hidden_layers": 24,
    "layer_types": ["sliding_attention", "full_attention"] * 12,
    "sliding_window": 128,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "quantization_config": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": [
            "model.layers.*.self_attn",
            "model.layers.*.mlp.router",
            "model.embed_tokens",
            "lm_head",
        ],
    },
}
QWEN3_30B_A3B: Config = {
    "model_type": "qwen3_moe",
    "vocab_size": 151936,
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000,
}
QWEN35_27B: Config = {
    "model_type": "qwen3_5_text",
    "vocab_size": 248320,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_hidden_layers": 64,
    "layer_types": [*["linear_attention"] * 3, "full_attention"] * 16,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "attn_output_gate": True,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
    "linear_num_value_heads": 48,
    "linear_value_head_dim": 128,
    "max_position_embeddings": 262144,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25},
}

# Each is a `quantization_config`.
GPTQ_INT4: Config = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}
DYNAMIC_FP8: Config = {"quant_method": "fp8", "activation_scheme": "dynamic"}
STATIC_FP8: Config = {"quant_method": "fp8", "activation_scheme": "static"}
BLOCK_FP8: Config = {**DYNAMIC_FP8, "weight_block_size": [128, 128]}
W8A8_INT8: Config = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "ignore": ["lm_head"],
    "config_groups": {
        "all": {
            "targets": ["Linear"],
            "weights": {"type": "int", "num_bits": 8, "strategy": "channel"},
            "input_activations": {"type": "int", "num_bits": 8, "strategy": "token", "dynamic": True},
        }
    },
}


def tensor_shapes(config: Config) -> dict[str, list[int]]:
    hidden, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, queries],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [inner, hidden],
        "mlp.up_proj": [inner, hidden],
        "mlp.down_proj": [hidden, inner],
    }
    if config["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm": [head], "self_attn.k_norm": [head]}
    modules = {"model.embed_tokens": [config["vocab_size"], hidden], "model.norm": [hidden]}
    for index in range(config["num_hidden_layers"]):
        modules |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    if not config.get("tie_word_embeddings"):
        modules["lm_head"] = [config["vocab_size"], hidden]
    return {f"{name}.weight": shape for name, shape in modules.items()}


def weight_bytes(config: Config) -> int:
    return 2 * sum(map(math.prod, tensor_shapes(config).values()))


def write_config(config: Config, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_weights(config: Config, folder: Path) -> None:
    write_tensors(tensor_shapes(config), folder / "model.safetensors")


def write_adapter(config: Config, rank: int, folder: Path, phase: int) -> Path:
    """For all linears of the layers. Adapters of different phases are different."""
    shapes: dict[str, list[int]] = {}
    for name, shape in tensor_shapes(config).items():
        if name.endswith("_proj.weight"):
            module = f"base_model.model.{name.removesuffix('.weight')}"
            shapes |= {f"{module}.lora_A.weight": [rank, shape[1]], f"{module}.lora_B.weight": [shape[0], rank]}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": 1}))
    write_tensors(shapes, folder / "adapter_model.safetensors", phase)
    return folder


def write_tensors(shapes: dict[str, list[int]], path: Path, phase: int = 0) -> None:
    """A real safetensors file, filled with one block of small numbers over and over."""
    header, size = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, size + 2 * math.prod(shape)]}
        size += 2 * math.prod(shape)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    block = memoryview(b"".join(struct.pack("<f", 0.03 * math.sin(i * i + phase))[2:] for i in range(10007)) * 1000)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        while size > 0:
            size -= file.write(block[:size])
