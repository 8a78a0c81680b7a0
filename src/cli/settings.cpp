#include "cli/settings.h"

namespace octavo {

std::vector<Option> options_of(EngineOptions& engine) {
  return {
      {"model", &engine.model, "A checkpoint's folder, or its id on the Hugging Face Hub"},
      {"revision", &engine.revision, "The Hub's branch, tag or commit"},
      {"tokenizer", &engine.tokenizer, "Where the tokenizer and the chat template are, if not with the model"},
      {"tokenizer-revision", &engine.tokenizer_revision, "That one's branch, tag or commit"},
      {"download-dir", &engine.download_dir, "The cache of downloads, in place of HF_HUB_CACHE"},
      {"hf-token", &engine.hf_token, "The token for the Hub, in place of HF_TOKEN"},
      {"generation-config", &engine.generation_config,
       "Sampling defaults: auto for the model's, vllm for none, or a folder with a generation_config.json"},
      {"override-generation-config", &engine.override_generation_config, "A JSON object of defaults to put over those"},
      {"device", &engine.device, "auto, cpu or cuda"},
      {"dtype", &engine.dtype, "auto, bfloat16, float16 or float32"},
      {"load-format", &engine.load_format, "auto, or dummy for random weights from config.json alone"},
      {"skip-tokenizer-init", &engine.skip_tokenizer_init, "Load no tokenizer: token ids go in and out"},
      {"max-model-len", &engine.max_model_len, "The most tokens in a prompt and its output together"},
      {"max-num-seqs", &engine.max_num_seqs, "The most sequences that run at once"},
      {"max-num-batched-tokens", &engine.max_num_batched_tokens, "The most tokens in one step"},
      {"long-prefill-token-threshold", &engine.long_prefill_token_threshold,
       "The most tokens of one prompt in a step; 0 for no limit", 0},
      {"scheduling-policy", &engine.scheduling_policy, "fcfs, or priority to follow the requests' priorities"},
      {"block-size", &engine.block_size, "Tokens in a page of the KV cache"},
      {"gpu-memory-utilization", &engine.gpu_memory_utilization, "The share of the device's memory to use"},
      {"kv-cache-memory-bytes", &engine.kv_cache_memory_bytes, "The KV cache's size, in place of that share"},
      {"num-gpu-blocks-override", &engine.num_gpu_blocks_override, "The KV cache's size in pages, in place of both"},
      {"enable-prefix-caching", &engine.enable_prefix_caching, "Reuse the KV cache of prompts that start alike"},
      {"max-logprobs", &engine.max_logprobs, "The most logprobs that a request may ask for at each token", 0},
  };
}

std::vector<Option> options_of(ServerOptions& server) {
  std::vector<Option> options = {
      {"host", &server.host, "The address to listen on"},
      {"port", &server.port, "0 picks a free one", 0, 65535},
      {"uds", &server.uds, "A Unix socket's path, in place of --host and --port"},
      {"root-path", &server.root_path, "A prefix that a proxy may leave on the paths"},
      {"api-key", &server.api_key, "Keys, of which a request must bear one; by default OCTAVO_API_KEY or VLLM_API_KEY"},
      {"ssl-certfile", &server.ssl_certfile, "The server's certificate chain, in PEM; turns TLS on"},
      {"ssl-keyfile", &server.ssl_keyfile, "Its private key, if that is not in the same file"},
      {"ssl-ca-certs", &server.ssl_ca_certs, "The authorities that sign clients' certificates"},
      {"ssl-cert-reqs", &server.ssl_cert_reqs, "A client's certificate is 0: ignored, 1: optional, 2: required", 0, 2},
      {"allowed-origins", &server.allowed_origins, "A JSON list of the origins whose pages may call the server"},
      {"allowed-methods", &server.allowed_methods, "A JSON list of the methods that they may use"},
      {"allowed-headers", &server.allowed_headers, "A JSON list of the headers that they may send"},
      {"allow-credentials", &server.allow_credentials, "Let them send cookies"},
  };
  for (Option& option : reply_options_of(server)) options.push_back(std::move(option));
  return options;
}

std::vector<Option> reply_options_of(ServerOptions& server) {
  return {
      {"served-model-name", &server.served_model_name, "Names for the model in requests; replies give the first"},
      {"chat-template", &server.chat_template, "A Jinja template, or its file, in place of the model's own"},
      {"default-chat-template-kwargs", &server.default_chat_template_kwargs,
       "A JSON object of variables for the template, unless a request gives them"},
      {"trust-request-chat-template", &server.trust_request_chat_template, "Let a request bring its own template"},
      {"tool-call-parser", &server.tool_call_parser,
       "hermes, llama3_json, mistral, pythonic, qwen3_coder, none, or auto to go by the template"},
      {"reasoning-parser", &server.reasoning_parser, "deepseek_r1, qwen3, none, or auto to go by the template"},
      {"enable-auto-tool-choice", &server.enable_auto_tool_choice, "Not needed: a parser is enough"},
  };
}

std::vector<Option> options_of(BatchOptions& batch) {
  constexpr const char* kMetrics = "a batch serves no metrics";
  std::vector<Option> options = {
      {"input-file", &batch.input_file, "Or -i: the requests, in OpenAI's batch format"},
      {"output-file", &batch.output_file, "Or -o: the replies. If it has some already, the batch resumes"},
      {"output-tmp-dir", Ignored{Arity::kOne}, "the output is a local file"},
      {"enable-metrics", Ignored{Arity::kSwitch}, kMetrics},
      {"host", Ignored{Arity::kOne}, kMetrics},
      {"port", Ignored{Arity::kOne}, kMetrics},
      {"url", Ignored{Arity::kOne}, kMetrics},
  };
  for (Option& option : reply_options_of(batch.server)) options.push_back(std::move(option));
  return options;
}

std::vector<Option> options_of(ChatOptions& chat) {
  return {
      {"url", &chat.url, "A running server with OpenAI's API"},
      {"model-name", &chat.model_name, "The model; by default the first that the server lists"},
      {"api-key", &chat.api_key, "The server's key; by default OPENAI_API_KEY"},
      {"system-prompt", &chat.system_prompt, "A system message to begin with"},
      {"quick", &chat.quick, "Or -q: send this one message, print the answer and leave"},
  };
}

std::vector<Option> options_of(BenchOptions& bench) {
  return {
      {"n", &bench.n, "Sequences for each prompt"},
      {"temperature", &bench.temperature, "0 is greedy"},
      {"top-p", &bench.top_p, "Sample from the likeliest tokens that hold this much probability"},
      {"seed", &bench.seed, "Of the prompts and the sampling", 0},
      {"output-json", &bench.output_json, "A file for the results"},
  };
}

std::vector<Option> options_of(LatencyOptions& latency) {
  return {
      {"batch-size", &latency.batch_size, "Prompts in the batch; a list measures several cases"},
      {"input-len", &latency.input_len, "Tokens in each prompt: one number, or one for each case"},
      {"output-len", &latency.output_len, "Tokens in each output: one number, or one for each case"},
      {"num-iters", &latency.num_iters, "Batches to measure"},
      {"num-iters-warmup", &latency.num_iters_warmup, "Batches to run before those", 0},
  };
}

std::vector<Option> options_of(ThroughputOptions& throughput) {
  return {
      {"num-prompts", &throughput.num_prompts, "Prompts, all submitted at once"},
      {"input-len", &throughput.input_len, "Tokens in each prompt"},
      {"output-len", &throughput.output_len, "Tokens in each output"},
  };
}

std::vector<Option> options_of(LoadOptions& load) {
  return {
      {"base-url", &load.base_url, "The server, in place of --host and --port"},
      {"host", &load.host, "The server's address"},
      {"port", &load.port, "The server's port", 1, 65535},
      {"backend", &load.backend, "openai for completions, or openai-chat"},
      {"endpoint", &load.endpoint, "The route, if it is not the back end's usual one"},
      {"model", &load.model, "The model; by default the first that the server lists"},
      {"served-model-name", &load.served_model_name, "Its name in requests, if that differs"},
      {"tokenizer", &load.tokenizer, "What measures ShareGPT's texts; by default the model's"},
      {"skip-tokenizer-init", &load.skip_tokenizer_init, "Send token ids in place of text"},
      {"dataset-name", &load.dataset_name, "random, prefix_repetition or sharegpt"},
      {"dataset-path", &load.dataset_path, "A JSON file in ShareGPT's format"},
      {"num-prompts", &load.num_prompts, "Requests in all"},
      {"random-input-len", &load.random_input_len, "Tokens in each prompt, after the prefix"},
      {"random-output-len", &load.random_output_len, "Tokens in each output"},
      {"random-range-ratio", &load.random_range_ratio, "By what share both lengths vary either way"},
      {"random-prefix-len", &load.random_prefix_len, "Tokens that all prompts begin with", 0},
      {"prefix-repetition-num-prefixes", &load.prefix_repetition_num_prefixes, "Distinct prefixes"},
      {"prefix-repetition-prefix-len", &load.prefix_repetition_prefix_len, "Tokens in each prefix"},
      {"prefix-repetition-suffix-len", &load.prefix_repetition_suffix_len, "Tokens after it"},
      {"prefix-repetition-output-len", &load.prefix_repetition_output_len, "Tokens in each output"},
      {"sharegpt-output-len", &load.sharegpt_output_len, "Tokens in each output; by default the recorded answer's"},
      {"seed", &load.seed, "Of the prompts and their times", 0},
      {"request-rate", &load.request_rate, "Requests a second; by default all at once"},
      {"burstiness", &load.burstiness, "1 is a Poisson process; less is burstier, more is more even"},
      {"max-concurrency", &load.max_concurrency, "The most requests that are open at once"},
      {"num-warmups", &load.num_warmups, "Short requests to send first", 0},
      {"timeout", &load.timeout, "Seconds of silence after which a request fails"},
      {"ignore-eos", &load.ignore_eos, "Ask that outputs run to their full length"},
      {"temperature", &load.temperature, "By default the server's"},
      {"top-p", &load.top_p, "By default the server's"},
      {"metric-percentiles", &load.metric_percentiles, "Which percentiles to report", 0, 100},
      {"output-json", &load.output_json, "A file for the results"},
  };
}

}  // namespace octavo
