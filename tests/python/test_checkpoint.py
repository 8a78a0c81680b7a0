"""Checkpoints that torch and safetensors wrote, read back through checkpoint_probe."""

import collections
import fractions
import hashlib
import json
import random
import subprocess
import zipfile

import pytest
import torch
from safetensors.torch import save_file

from conftest import program

FLOATS = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}
BIN = "pytorch_model.bin"


def probe(folder):
    return subprocess.run([program("checkpoint_probe"), "tensors", folder], capture_output=True, timeout=60)


def assert_reads(folder, tensors):
    result = probe(folder)
    assert result.returncode == 0, result.stderr
    expected = []
    for name, tensor in sorted(tensors.items()):
        data = tensor.detach().float().contiguous().numpy().tobytes() if tensor.dtype in FLOATS else b""
        expected.append([name, list(tensor.shape), FLOATS.get(tensor.dtype, "other"), hashlib.sha256(data).hexdigest()])
    assert [json.loads(line) for line in result.stdout.splitlines()] == expected


def refusal(folder):
    result = probe(folder)
    assert result.returncode == 1 and result.stderr.count(b"\n") == 1, result
    return result.stderr.decode()


def plain_tensors():
    torch.manual_seed(0)
    return {
        "bf16": torch.randn(3, 5).bfloat16(),
        "f16": torch.randn(7).half(),
        "f32": torch.randn(2, 3, 4),
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 4),
        "mask": torch.ones(3, dtype=torch.bool),
        "ids": torch.arange(5),
        "fp8": torch.zeros(3, dtype=torch.float8_e4m3fn),
    }


def state_with_views():
    state = torch.nn.Linear(3, 2).state_dict()  # An OrderedDict with _metadata.
    state.update(plain_tensors())
    base = torch.randn(6, 8).half()
    state.update(base=base, tied=base, turned=base.T, inner=base[2:5, 1::3], expanded=base[5].expand(4, 8))
    state["parameter"] = torch.nn.Parameter(torch.randn(4))
    return state


def save_legacy(state, path, **options):
    torch.save(state, path, _use_new_zipfile_serialization=False, **options)


def repack(path, compression=zipfile.ZIP_STORED, edit=lambda name, data: data):
    with zipfile.ZipFile(path) as archive:
        entries = {name: edit(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def test_safetensors_come_before_pytorch_files(tmp_path):
    save_file(plain_tensors(), tmp_path / "model.safetensors", metadata={"format": "pt"})
    torch.save({"stale": torch.ones(1)}, tmp_path / BIN)
    assert_reads(tmp_path, plain_tensors())


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_pytorch_files_with_shared_storages(tmp_path, save, protocol):
    state = state_with_views()
    save(collections.OrderedDict(state, step=3) if protocol == 4 else state, tmp_path / BIN, pickle_protocol=protocol)
    assert_reads(tmp_path, state)


@pytest.mark.parametrize(("save", "name"), [(save_file, "model.safetensors"), (torch.save, BIN), (save_legacy, BIN)])
def test_shards(tmp_path, save, name):
    tensors = plain_tensors()
    shards = {key: f"{index % 3}-{name}" for index, key in enumerate(tensors)}
    for shard in set(shards.values()):
        save({key: tensors[key] for key in tensors if shards[key] == shard}, tmp_path / shard)
    (tmp_path / f"{name}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    assert_reads(tmp_path, tensors)


@pytest.mark.parametrize("limit", [0, zipfile.ZIP64_LIMIT])
def test_zip_with_and_without_64_bit_fields(tmp_path, monkeypatch, limit):
    state = state_with_views()
    torch.save(state, tmp_path / BIN)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    repack(tmp_path / BIN)
    assert (b"PK\6\6" in (tmp_path / BIN).read_bytes()) == (limit == 0)
    assert_reads(tmp_path, state)


def test_refusals_name_their_cause(tmp_path):
    path = tmp_path / BIN
    for save in torch.save, save_legacy:
        save({"w": torch.ones(99), "ratio": fractions.Fraction(1, 3)}, path)
        assert "refers to fractions.Fraction" in refusal(tmp_path)
        save({"model": {"w": torch.ones(99)}}, path)
        assert "no tensors at its top level" in refusal(tmp_path)
        save({"w": torch.ones(99)}, path)
        path.write_bytes(path.read_bytes()[:-200])
        assert "truncated" in refusal(tmp_path)

    for options, cause in [
        ({"compression": zipfile.ZIP_DEFLATED}, "is compressed"),
        ({"edit": lambda name, data: data[:-1] if name.endswith("data/0") else data}, "storage of 395 bytes"),
        ({"edit": lambda name, data: b"big" if name.endswith("byteorder") else data}, "byte order is big"),
    ]:
        torch.save({"w": torch.ones(99)}, path)
        repack(path, **options)
        assert cause in refusal(tmp_path)
    path.write_text("<html>")
    assert "not a file that torch.save wrote" in refusal(tmp_path)


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_damaged_bytes_never_crash(tmp_path, save):
    save(state_with_views(), tmp_path / BIN)
    original = (tmp_path / BIN).read_bytes()
    generator = random.Random(0)
    for _ in range(100):
        damaged = bytearray(original)
        for _ in range(2):
            damaged[generator.randrange(len(damaged))] = generator.choice([0, 1, 0xFF, generator.randrange(256)])
        (tmp_path / BIN).write_bytes(damaged)
        assert probe(tmp_path).returncode in (0, 1)
