"""Sparse prefill's masks in plain PyTorch, from their definition in backend.h, as an attention for transformers."""

import torch
import transformers

TILE, BLOCK, PROBES, KEPT_COLUMNS, KEPT_DIAGONALS = 128, 16, 64, 30, 100
SHORTEST_CHUNK, DENSE_END = 256, 64


def line_scores(scores):
    """Of the columns and the diagonals, for a chunk that ends where these scores do."""
    end = len(scores)
    columns = torch.arange(end).expand(PROBES, end)
    diagonals = torch.arange(end - PROBES, end)[:, None] - columns
    weights = scores[-PROBES:].masked_fill(diagonals < 0, -torch.inf).softmax(-1)
    counts = (columns >= KEPT_COLUMNS) & (diagonals >= KEPT_DIAGONALS)
    return [torch.bincount(lines[counts], weights[counts], end) for lines in (columns, diagonals)]


def best(scores, count, always):
    return [*range(always), *(always + scores[always:].argsort(descending=True)[: max(count - always, 0)]).tolist()]


def holding(scores, share, always):
    weakest_first = scores.sort()
    return [*range(always), *weakest_first.indices[weakest_first.values.cumsum(0) > (1 - share) * PROBES].tolist()]


def kept_lines(pattern, scores):
    kind, *numbers = pattern
    if kind == "stream_llm":
        return list(range(numbers[0])), list(range(numbers[1]))
    columns, diagonals = line_scores(scores)
    if kind == "auto":
        return holding(columns, numbers[0], KEPT_COLUMNS), holding(diagonals, numbers[0], KEPT_DIAGONALS)
    return best(columns, numbers[0], KEPT_COLUMNS), best(diagonals, numbers[1], KEPT_DIAGONALS)


def head_mask(pattern, scores, start, chunk):
    length = len(scores)
    mask = torch.ones(length, length, dtype=torch.bool)
    last_end = (length - DENSE_END) // TILE * TILE
    for begin in range(start, last_end - SHORTEST_CHUNK + 1, chunk):
        end = min(begin + chunk, last_end)
        columns, diagonals = kept_lines(pattern, scores[:end, :end].double())
        for tile in range(begin, end, TILE):
            keys = (torch.arange(tile, tile + TILE)[:, None] - torch.tensor(diagonals)).flatten()
            seen = torch.isin(torch.arange(length) // BLOCK, keys[keys >= 0] // BLOCK)
            seen[columns] = True
            mask[tile : min(tile + TILE, end)] = seen
    return mask.tril()


@torch.no_grad()
def sparse_logprobs(folder, tokens, patterns, start, chunk):
    """`patterns[layer][head]` is as in MInference's files, or ["auto", share]."""

    def attend(module, query, key, value, _mask, scaling, **_):
        key, value = (part.repeat_interleave(module.num_key_value_groups, 1) for part in (key, value))
        scores = query @ key.mT * scaling
        heads = zip(patterns[module.layer_idx], scores[0], strict=True)
        mask = torch.stack([head_mask(pattern, of_head, start, chunk) for pattern, of_head in heads])
        return (scores.masked_fill(~mask, -torch.inf).softmax(-1) @ value).transpose(1, 2), None

    transformers.AttentionInterface.register("sparse", attend)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32", attn_implementation="sparse")
    return model(torch.tensor([tokens])).logits[0].double().log_softmax(-1)
