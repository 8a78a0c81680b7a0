"""/metrics and /reset_prefix_cache."""

import contextlib
import http.client
import json
import re
from collections import Counter

import pytest

from devices import serve_ids
from server import HttpError
from stub import CONTEXT, DRAWN_TOKEN, FATAL_TOKEN, copy_without_weights, serve_stub

COMPLETIONS = "/v1/completions"
ENDLESS = {"prompt": [5] * 40, "max_tokens": CONTEXT // 2}
BASE_LABELS = 'engine="0",model_name="m"'
TIMES = ["time_to_first_token", "e2e_request_latency", "request_time_per_output_token"]
TIMES += [f"request_{phase}_time" for phase in ("queue", "inference", "prefill", "decode")]


@pytest.fixture(scope="module")
def server(chat_model, tmp_path_factory):
    flags = ["--served-model-name", "m", "--max-num-seqs", 2, "--num-gpu-blocks-override", 70_000]
    with serve_stub(chat_model, tmp_path_factory.mktemp("model"), *flags) as running:
        yield running


def scrape(server):
    """Samples by name, without "vllm:", and followed by any labels but the two that all have."""
    samples = {}
    for line in server.request("GET", "/metrics").splitlines():
        if declared := re.fullmatch(r"# TYPE vllm:(\w+) (gauge|counter|histogram)", line):
            family, suffixes = declared[1], ["_bucket", "_count", "_sum"] if declared[2] == "histogram" else [""]
        elif not line.startswith("# HELP "):
            name, labels, value = re.fullmatch(
                rf'vllm:(\w+)\{{{BASE_LABELS}((?:,\w+="[^"]*")*)\}} (\S+)', line
            ).groups()
            assert name.removeprefix(family) in suffixes and name + labels not in samples
            samples[name + labels] = float(value)
    return samples


@contextlib.contextmanager
def changes(server):
    """Once the block has ended, how much each sample grew in it."""
    growth, before = Counter(), scrape(server)
    yield growth
    server.wait_until_idle()
    growth.update({name: value - before[name] for name, value in scrape(server).items()})


def endings(growth):
    reasons = ("stop", "length", "abort", "error")
    return [growth[f'request_success_total,finished_reason="{reason}"'] for reason in reasons]


@contextlib.contextmanager
def running(server, body):
    with contextlib.closing(http.client.HTTPConnection(*server.address)) as connection:
        connection.request("POST", COMPLETIONS, json.dumps({**body, "stream": True}))
        response = connection.getresponse()
        assert response.read(5) == b"data:"
        yield response


def cached_tokens(server, prompt):
    usage = server.post(COMPLETIONS, {"prompt": prompt, "max_tokens": 1})["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


def test_buckets_and_settings(server):
    server.post(COMPLETIONS, {"prompt": [7] * 20})
    samples = scrape(server)

    def bounds(name):
        buckets = {key.split('"')[1]: value for key, value in samples.items() if key.startswith(f"{name}_bucket,")}
        assert sorted(buckets.values()) == list(buckets.values())
        assert buckets["+Inf"] == samples[f"{name}_count"] > 0
        return list(buckets)

    assert bounds("request_params_n") == ["1.0", "2.0", "5.0", "10.0", "20.0", "+Inf"]
    assert bounds("request_prompt_tokens")[-4:] == ["200000.0", "500000.0", "1000000.0", "+Inf"]
    assert [len(bounds(f"{name}_seconds")) for name in TIMES] == [23, 22, 20, 22, 22, 22, 22]
    assert bounds("inter_token_latency_seconds")[:2] == ["0.01", "0.025"]
    settings = 'block_size="16",cache_dtype="auto",enable_prefix_caching="True",gpu_memory_utilization="0.92"'
    assert samples[f'cache_config_info,{settings},num_gpu_blocks="70000"'] == 1


def test_tokens_and_sizes(server):
    with changes(server) as growth:
        server.post(COMPLETIONS, {"prompt": [8] * 50, "max_tokens": 5})
        server.stream(COMPLETIONS, {"prompt": [8] * 40, "max_tokens": 3, "n": 2})
    expected = {
        "prompt_tokens_total": 130,
        "prompt_tokens_cached_total": 64,
        'prompt_tokens_by_source_total,source="local_compute"': 66,
        "prefix_cache_queries_total": 130,
        "prefix_cache_hits_total": 64,
        "generation_tokens_total": 11,
        "iteration_tokens_total_sum": 66 + 8,
        "request_prompt_tokens_sum": 130,
        'request_prompt_tokens_bucket,le="20.0"': 0,
        'request_prompt_tokens_bucket,le="50.0"': 3,
        "request_prefill_kv_computed_tokens_sum": 66,
        "request_generation_tokens_sum": 11,
        "request_params_max_tokens_sum": 11,
        "request_max_num_generation_tokens_sum": 8,
        "request_params_n_count": 2,
        "request_params_n_sum": 3,
        "inter_token_latency_seconds_count": 8,
        **{f"{name}_seconds_count": 3 for name in TIMES},
    }
    assert {name: growth[name] for name in expected} == expected


def test_samples_share_the_work_on_their_prompt(server):
    n, whole_pages, rest, max_tokens = 6, 10 * 16, 5, 3
    with changes(server) as growth:
        server.post(COMPLETIONS, {"prompt": [11] * (whole_pages + rest), "max_tokens": max_tokens, "n": n})
    assert growth['prompt_tokens_by_source_total,source="local_compute"'] == whole_pages + n * rest
    assert growth["iteration_tokens_total_sum"] == whole_pages + n * (rest + max_tokens - 1)


def test_all_that_vllms_grafana_dashboards_query(server):
    times = ["e2e_request_latency", "inter_token_latency", "time_to_first_token"]
    times += ["request_queue_time", "request_prefill_time", "request_decode_time"]
    histograms = [f"{name}_seconds" for name in times] + ["iteration_tokens_total", "request_prompt_tokens"]
    histograms += ["request_generation_tokens", "request_max_num_generation_tokens"]
    queried = {f"{name}_{part}" for name in histograms for part in ("bucket", "sum", "count")}
    queried |= {"prompt_tokens_total", "generation_tokens_total", "request_success_total"}
    queried |= {"num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"}
    assert queried <= {name.split(",")[0] for name in scrape(server)}


def test_scoring_generates_nothing_and_skips_the_cache(server):
    with changes(server) as growth:
        server.post(COMPLETIONS, {"prompt": [8] * 50, "max_tokens": 0, "prompt_logprobs": 0})
    names = ["prompt_tokens_total", "generation_tokens_total", "prefix_cache_queries_total"]
    assert [growth[name] for name in names] == [50, 0, 0]


def test_speculation_and_adapters_show_only_when_they_are_on(server, chat_model, tmp_path):
    assert not [name for name in scrape(server) if name.startswith(("spec_decode", "lora"))]
    config = {"method": "ngram", "num_speculative_tokens": 3, "adaptive": False}
    flags = ["--load-format", "dummy", "--served-model-name", "m", "--speculative-config", json.dumps(config)]
    model = copy_without_weights(chat_model, tmp_path, config={"num_hidden_layers": 1})
    with serve_ids(model, "cpu", *flags) as guessing, changes(guessing) as growth:
        guessing.post(COMPLETIONS, {"prompt": [7] * 20, "max_tokens": 30, "logit_bias": {"7": 100}})
    by_place = [growth[f'spec_decode_num_accepted_tokens_per_pos_total,position="{place}"'] for place in range(3)]
    assert growth["spec_decode_num_drafts_total"] >= by_place[0] >= by_place[1] >= by_place[2] > 0
    assert growth["spec_decode_num_draft_tokens_total"] >= growth["spec_decode_num_accepted_tokens_total"]
    assert growth["spec_decode_num_accepted_tokens_total"] == sum(by_place) < 30


def test_finish_reasons(server):
    text = server.post("/detokenize", {"tokens": [DRAWN_TOKEN]})["prompt"]
    with changes(server) as growth:
        for fields in ({}, {"stop_token_ids": [DRAWN_TOKEN]}, {"stop": text * 2}):
            server.post(COMPLETIONS, {"prompt": [5], "max_tokens": 9, **fields})
    assert (endings(growth), growth["generation_tokens_total"]) == ([2, 1, 0, 0], 9 + 1 + 2)
    with changes(server) as growth, running(server, {**ENDLESS, "n": 3}):
        pass
    assert (endings(growth), growth["e2e_request_latency_seconds_count"]) == ([0, 0, 3, 0], 0)


def test_a_failed_engine_counts_errors(chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path, "--served-model-name", "m", exit_code=1) as server:
        with pytest.raises(HttpError):
            server.post(COMPLETIONS, {"prompt": [FATAL_TOKEN]})
        assert any(endings(scrape(server)) == [0, 0, 0, 1] for _ in range(1000))


def test_times_add_up(server):
    with changes(server) as growth:
        # The third choice waits for a slot until one of the others is done.
        server.post(COMPLETIONS, {"prompt": [5], "max_tokens": 21, "n": 3})
    first, whole, per_token, queue, inference, prefill, decode = (growth[f"{name}_seconds_sum"] for name in TIMES)
    assert (first, whole, inference) == pytest.approx((queue + prefill, queue + inference, prefill + decode))
    assert decode == pytest.approx(growth["inter_token_latency_seconds_sum"]) == pytest.approx(20 * per_token)
    # The stub sleeps for 2 ms in each step.
    assert prefill >= 3 * 0.002 and queue >= 20 * 0.002 and decode >= 60 * 0.002


def test_reset_prefix_cache_spares_what_is_running(server):
    prompt = ENDLESS["prompt"]
    with running(server, ENDLESS) as stream:
        for _ in range(2):
            assert cached_tokens(server, prompt) == 32
            assert server.post("/reset_prefix_cache", None) == {"success": True}
            assert cached_tokens(server, prompt) == 0
        assert server.metrics()["vllm:num_requests_running"] == 1 and b"error" not in stream.read(5000)
    server.wait_until_idle()
