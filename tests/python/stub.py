"""Servers on the stub back end (tests/probes/stub_backend.cpp), for tests of what is not numerics."""

import json
import shutil

from server import serve

DRAWN_TOKEN = 300
FATAL_TOKEN = 666
HANGING_TOKEN = 667
SCRIPT_MARK = "<repo_name>"
# Filling it would take half an hour, so a request that ends was aborted.
CONTEXT = 1_000_000


def copy_without_weights(model, folder, **edits):
    """`edits` gives keys to set in the JSON files, by their stems."""
    for path in model.glob("*.json"):
        shutil.copyfile(path, folder / path.name)
    for stem, changes in edits.items():
        path = folder / f"{stem}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def scripted(reply):
    """The fields of a chat request that the stub answers with this text."""
    return {"messages": [{"role": "user", "content": SCRIPT_MARK + reply + SCRIPT_MARK}], "presence_penalty": 1}


def serve_stub(chat_model, folder, *flags, exit_code=0, **edits):
    copy_without_weights(chat_model, folder, config={"max_position_embeddings": CONTEXT}, **edits)
    return serve(folder, "--device", "stub", "--load-format", "dummy", *flags, exit_code=exit_code)
