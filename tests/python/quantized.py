"""Writes checkpoints in every quantized layout with torch alone. test_quantization_tools.py holds it to the real tools.

Matrices are by output and input here, whatever the layout.
"""

import re
import zlib
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save_file

from tiny_models import edit_config

# Values of Scheme.group that are not sizes.
CHANNEL, TENSOR, BLOCK = -1, "tensor", "block"
BLOCK_SIZE = 128
FP8_MAX = 448
# What the tools quantize unless told otherwise. Routers, DeltaNet's in_proj_a and b, and the head are not among them.
USUAL = r"(?!.*vis(ual|ion)).*(_proj|\.w[123]|\.fc[12]|c_attn|c_fc|in_proj_qkv|in_proj_z)$"
WRITES_THE_STREAM = r"(o_proj|out_proj|down_proj|w2|fc2|c_proj)$"


@dataclass(frozen=True)
class Scheme:
    method: str  # "gptq", "gptq_v2", "awq", "compressed-tensors" or "fp8".
    kind: str = "int4"  # Or "int8" or "fp8".
    group: int | str = 128
    symmetric: bool = True
    order: str | None = None  # Act-order: "shared" by the modules that read one input, or "apart".
    inputs: str | None = None  # "static" or "dynamic", if the checkpoint allows rounding them.

    @property
    def bits(self):
        return int(self.kind[-1])

    @property
    def scale_dtype(self):
        return {"compressed-tensors": torch.bfloat16, "fp8": torch.float32}.get(self.method, torch.float16)


@dataclass
class Matrix:
    """An element is (number - zero) * scale. Integers are unsigned, and `scales` and `zeros` are by row and group."""

    numbers: torch.Tensor
    scales: torch.Tensor
    zeros: torch.Tensor
    groups: torch.Tensor  # Of each column.

    def dequantize(self):
        return (self.numbers.float() - self.zeros[:, self.groups]) * self.scales.float()[:, self.groups]


def generator(key):
    return torch.Generator().manual_seed(zlib.crc32(key.encode()))


def input_of(module):
    """A name that the modules which read one input share."""
    return module.rpartition(".")[0] + (" out" if re.search(WRITES_THE_STREAM, module) else " in")


def input_scale(module, scheme):
    """Each input has its own, small enough that some numbers are clamped."""
    largest = 2 + 2 * torch.rand(1, generator=generator(input_of(module)))
    return (largest / (FP8_MAX if scheme.kind == "fp8" else 127)).to(scheme.scale_dtype)


def column_groups(module, scheme, columns):
    size = {CHANNEL: columns, TENSOR: columns, BLOCK: BLOCK_SIZE}.get(scheme.group, scheme.group)
    groups = torch.arange(columns) // size
    # GPTQModel leaves an expert that saw too few tokens in order.
    if scheme.order is None or ".experts.3." in module:
        return groups
    key = module if scheme.order == "apart" else input_of(module)
    return groups[torch.randperm(columns, generator=generator(key))]


def ranges(weight, groups, scheme):
    """The least and the largest number that each scale must reach, by row and group."""
    rows = {TENSOR: len(weight), BLOCK: BLOCK_SIZE}.get(scheme.group, 1)
    tiles = torch.arange(len(weight)) // rows
    zero = torch.zeros(len(weight), int(groups.max()) + 1)
    for extreme in ("amin", "amax"):
        by_row = zero.scatter_reduce(1, groups.expand_as(weight), weight, extreme)
        yield zero.scatter_reduce(0, tiles[:, None].expand_as(zero), by_row, extreme)[tiles]


def quantize(module, weight, scheme, extreme_zeros=True):
    """To the nearest. With `extreme_zeros` some zeros are the least or the largest, where GPTQ's borrow and carry."""
    groups = column_groups(module, scheme, weight.shape[1])
    low, high = ranges(weight, groups, scheme)
    top = 2**scheme.bits - 1
    span = 2 * torch.maximum(-low, high) if scheme.symmetric else high - low
    scales = (span / (2 * FP8_MAX if scheme.kind == "fp8" else top)).to(scheme.scale_dtype)
    divisors = torch.where(scales == 0, 1, scales.float())
    steps = weight / divisors[:, groups]
    if scheme.kind == "fp8":
        return Matrix(steps.clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn), scales, torch.zeros_like(low), groups)
    zeros = torch.full_like(low, (top + 1) / 2) if scheme.symmetric else (-low / divisors).round().clamp(0, top)
    if extreme_zeros and not scheme.symmetric:
        draws = torch.randint(16, zeros.shape, generator=generator(module))
        zeros[draws == 0], zeros[draws == 1] = 0, top
    return Matrix((steps.round() + zeros[:, groups]).clamp(0, top).long(), scales, zeros.long(), groups)


def pack_rows(numbers, bits, fields=None):
    """Words of 32 bits along each row, the lowest field first. `fields` says which of a word's numbers each holds."""
    count = 32 // bits
    words = torch.nn.functional.pad(numbers, (0, -numbers.shape[1] % count)).unflatten(1, (-1, count))
    return (words[..., fields or slice(None)] << bits * torch.arange(count)).sum(-1).int()


def gptq_tensors(matrix, scheme):
    zeros = pack_rows(matrix.zeros.T, scheme.bits)
    if scheme.method == "gptq":  # From whole words, so that a zero of 0 borrows from its neighbour.
        zeros -= {4: 0x11111111, 8: 0x01010101}[scheme.bits]
    numbers = pack_rows(matrix.numbers, scheme.bits).T
    return {"qweight": numbers, "qzeros": zeros, "scales": matrix.scales.T, "g_idx": matrix.groups.int()}


def awq_tensors(matrix, _scheme):
    numbers, zeros = (pack_rows(part.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for part in (matrix.numbers, matrix.zeros))
    return {"qweight": numbers, "qzeros": zeros, "scales": matrix.scales.T}


def distinct(values, scheme):
    """Scales or zeros, without the rows that repeat."""
    return values[0] if scheme.group == TENSOR else values[::BLOCK_SIZE] if scheme.group == BLOCK else values


def compressed_format(scheme):
    if scheme.kind == "fp8":
        return "float-quantized" if scheme.inputs else "naive-quantized"
    return "int-quantized" if scheme.inputs else "pack-quantized"


def compressed_tensors(matrix, scheme):
    tensors = {"weight_scale": distinct(matrix.scales, scheme)}
    if scheme.kind == "fp8":
        return tensors | {"weight": matrix.numbers}
    if scheme.inputs:
        numbers, zeros = ((part - 2 ** (scheme.bits - 1)).char() for part in (matrix.numbers, matrix.zeros))
        tensors["weight"] = numbers
    else:
        zeros = pack_rows(matrix.zeros.T, scheme.bits).T
        tensors["weight_packed"] = pack_rows(matrix.numbers, scheme.bits)
        tensors["weight_shape"] = torch.tensor(matrix.numbers.shape)
    if not scheme.symmetric:
        tensors["weight_zero_point"] = distinct(zeros, scheme)
    if scheme.order:
        tensors["weight_g_idx"] = matrix.groups.int()
    return tensors


def fp8_tensors(matrix, scheme):
    scales = distinct(matrix.scales, scheme)
    if scheme.group == BLOCK:
        return {"weight": matrix.numbers, "weight_scale_inv": scales}
    return {"weight": matrix.numbers, "weight_scale": scales[0] if scheme.group == TENSOR else scales}


def module_tensors(module, matrix, scheme):
    """By the last part of their names."""
    writers = {"awq": awq_tensors, "compressed-tensors": compressed_tensors, "fp8": fp8_tensors}
    tensors = writers.get(scheme.method, gptq_tensors)(matrix, scheme)
    if scheme.inputs == "static":
        tensors["input_scale"] = input_scale(module, scheme).reshape([] if scheme.method == "fp8" else [1])
    return tensors


def gptq_fields(scheme):
    return {"bits": scheme.bits, "group_size": scheme.group, "sym": scheme.symmetric, "desc_act": bool(scheme.order)}


def compressed_group(scheme, targets):
    numbers = {"num_bits": scheme.bits, "type": "float" if scheme.kind == "fp8" else "int"}
    strategy = {CHANNEL: "channel", TENSOR: "tensor", BLOCK: "block"}.get(scheme.group, "group")
    weights = numbers | {"strategy": strategy, "symmetric": scheme.symmetric, "dynamic": False}
    weights["group_size"] = scheme.group if strategy == "group" else None
    weights["block_structure"] = [BLOCK_SIZE, BLOCK_SIZE] if strategy == "block" else None
    weights["actorder"] = "group" if scheme.order else None
    dynamic = {"strategy": "group", "group_size": BLOCK_SIZE} if strategy == "block" else {"strategy": "token"}
    inputs = {"static": {"strategy": "tensor", "dynamic": False}, "dynamic": dynamic | {"dynamic": True}}
    return {
        "targets": targets,
        "format": compressed_format(scheme),
        "weights": weights,
        "input_activations": scheme.inputs and numbers | {"num_bits": 8, "symmetric": True} | inputs[scheme.inputs],
        "output_activations": None,
    }


def quantization_config(scheme, exceptions=None, plain=("lm_head",)):
    """`exceptions` maps patterns of modules to their scheme, or to None. `plain` names the modules left as they are."""
    exceptions = exceptions or {}
    if scheme.method == "awq":
        fields = {"bits": 4, "group_size": scheme.group, "zero_point": not scheme.symmetric, "version": "gemm"}
        return {"quant_method": "awq", **fields, "modules_to_not_convert": list(plain)}
    if scheme.method == "fp8":
        fields = {"activation_scheme": scheme.inputs, "modules_to_not_convert": list(plain)}
        blocks = {"fmt": "e4m3", "weight_block_size": [BLOCK_SIZE, BLOCK_SIZE]} if scheme.group == BLOCK else {}
        return {"quant_method": "fp8", **fields, **blocks}
    if scheme.method == "compressed-tensors":
        groups = [compressed_group(scheme, ["Linear"])]
        groups += [compressed_group(other, [f"re:{pattern}"]) for pattern, other in exceptions.items() if other]
        return {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": groups[0]["format"] if len({group["format"] for group in groups}) == 1 else "mixed-precision",
            "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
            "ignore": list(plain),
            "kv_cache_scheme": None,
            "sparsity_config": {},
            "transform_config": {},
        }
    dynamic = {
        f"{'+' if other else '-'}:{key}": gptq_fields(other) if other else {} for key, other in exceptions.items()
    }
    fields = {"checkpoint_format": scheme.method, "lm_head": "lm_head" not in plain, "dynamic": dynamic or None}
    return {"quant_method": "gptq", **gptq_fields(scheme), **fields}


def scheme_of(module, scheme, exceptions):
    usual = scheme if re.match(USUAL, module) else None
    return next((other for pattern, other in exceptions.items() if re.match(pattern, module)), usual)


def save_tensors(tensors, folder):
    copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    save_file(copies, folder / "model.safetensors", metadata={"format": "pt"})


def save_quantized(model, folder, dense_folder, scheme, exceptions=None, extreme_zeros=True):
    """`dense_folder` gets a plain checkpoint of the dequantized weights."""
    model.bfloat16().save_pretrained(folder)
    model.config.save_pretrained(dense_folder)
    dense = load_file(folder / "model.safetensors")
    packed, plain = dict(dense), [] if "lm_head.weight" in dense else ["lm_head"]
    for name, weight in dense.items():
        module = name.removesuffix(".weight")
        if module == name or weight.dim() != 2 or re.search("embed|wte|wpe", module):
            continue
        if not (own := scheme_of(module, scheme, exceptions or {})):
            plain.append(module)
            continue
        turn = torch.t if re.search(r"\.c_\w+$", module) else lambda matrix: matrix  # GPT-2's are by input and output.
        matrix = quantize(module, turn(packed.pop(name)).float(), own, extreme_zeros)
        dense[name] = turn(matrix.dequantize())
        packed |= {f"{module}.{part}": tensor for part, tensor in module_tensors(module, matrix, own).items()}
    save_tensors(dense, dense_folder)
    save_tensors(packed, folder)
    edit_config(folder, quantization_config=quantization_config(scheme, exceptions, plain))
