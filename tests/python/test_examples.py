"""The files for deploying many replicas, as far as they run without Docker or Kubernetes."""

import json
import os
import re
import subprocess
import sys
import tempfile
import zlib

import pytest
import yaml

from conftest import CHAT_MODEL, ROOT, program
from server import HttpError, serve

RAY = ROOT / "build/deps/ray"
# The example then finds this Ray running. Its four CPUs are only a count, of which the replicas take two.
ON_LOCAL_RAY = """
import ray, runpy, sys
ray.init("local", num_cpus=4, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, object_store_memory=2**27)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_on_local_ray(home, *command):
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with tempfile.TemporaryDirectory() as short_path:  # For its sockets.
        environment = os.environ | {
            "HOME": str(home),
            "PYTHONPATH": f"{RAY}:{program('octavo').parents[1] / 'python'}",
            "RAY_TMPDIR": short_path,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps it to the loopback address.
        }
        subprocess.run(
            [sys.executable, "-c", ON_LOCAL_RAY, *map(str, command)], env=environment, check=True, timeout=300
        )


@pytest.mark.download
def test_replicas_on_ray_answer_as_one_server_does(chat_model, tmp_path):
    if not (RAY / "ray").exists():
        pytest.skip("make test installs Ray on x86-64 only")
    rows = [{"id": index, "prompt": f"Chapter {index}. Über the river,"} for index in range(12)]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    flags = ["--replicas", 2, "--batch-size", 3, "--max-tokens", 6, "--temperature", 1, "--cache-gib", 0.25]
    run_on_local_ray(
        tmp_path, ROOT / "examples/ray_batch.py", chat_model, tmp_path / "in.jsonl", tmp_path / "out", *flags
    )

    with serve(chat_model, "--device", "cpu") as server:
        for row in rows:
            request = {"prompt": row["prompt"], "max_tokens": 6, "seed": zlib.crc32(row["prompt"].encode())}
            [choice] = server.post("/v1/completions", request)["choices"]
            row |= {"completion": choice["text"], "finish_reason": choice["finish_reason"]}
    written = [json.loads(line) for file in (tmp_path / "out").iterdir() for line in file.read_text().splitlines()]
    assert sorted(written, key=lambda row: row["id"]) == rows


@pytest.mark.download
def test_the_manifest_starts_a_server_that_passes_its_probes(chat_model):
    deployment, _service = yaml.safe_load_all((ROOT / "examples/kubernetes.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    model, *flags = container["args"]
    assert model == CHAT_MODEL
    [port] = container["ports"]
    assert re.search(rf"^EXPOSE {port['containerPort']}$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)

    with serve(chat_model, *flags, env={variable["name"]: "secret" for variable in container["env"]}) as server:
        for kind in ["startup", "readiness", "liveness"]:
            probe = container[f"{kind}Probe"]["httpGet"]
            assert probe["port"] == port["name"]
            assert server.get(probe["path"]) is None
        with pytest.raises(HttpError, match="401"):
            server.get("/v1/models")
