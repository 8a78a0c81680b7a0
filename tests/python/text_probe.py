"""The libraries of src/text, reached through the programs of tests/probes."""

import json
import subprocess

from conftest import program


class ProbeError(Exception):
    """The library threw one of its own errors. A crash is never this."""


class Probe:
    def __init__(self, name="text_probe"):
        self.name = name

    def __enter__(self):
        self.process = subprocess.Popen([program(self.name)], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def __call__(self, call, **arguments):
        self.process.stdin.write(json.dumps({"call": call, **arguments}, default=str).encode() + b"\n")
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise ProbeError(reply["error"])
        return reply["result"]
