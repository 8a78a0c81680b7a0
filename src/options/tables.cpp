#include "options/tables.h"

namespace octavo {

std::vector<Option> options_of(EngineOptions& engine) {
  return {
      {"model", &engine.model, "A checkpoint's folder, or its id on the Hugging Face Hub"},
      {"revision", &engine.revision, "The Hub's branch, tag or commit"},
      {"tokenizer", &engine.tokenizer, "Where the tokenizer and the chat template are, if not with the model"},
      {"tokenizer-revision", &engine.tokenizer_revision, "That one's branch, tag or commit"},
      {"download-dir", &engine.download_dir, "The cache of downloads, in place of HF_HUB_CACHE"},
      {"hf-token", &engine.hf_token, "The token for the Hub, in place of HF_TOKEN"},
      {"hf-overrides", &engine.hf_overrides, "A JSON object of fields to put over those of config.json"},
      {"rope-scaling", &engine.rope_scaling, "A JSON object to put in place of the model's RoPE scaling"},
      {"rope-theta", &engine.rope_theta, "A base to put in place of the model's RoPE base"},
      {"generation-config", &engine.generation_config,
       "Sampling defaults: auto for the model's, vllm for none, or a folder with a generation_config.json"},
      {"override-generation-config", &engine.override_generation_config, "A JSON object of defaults to put over those"},
      {"structured-outputs-config", &engine.structured_outputs_config,
       "A JSON object: disable_any_whitespace fixes the spacing of all JSON. Any backend is XGrammar"},
      {"device", &engine.device, "auto, cpu, cuda, ascend (or npu), or another back end's name"},
      {"dtype", &engine.dtype, "auto, bfloat16, float16 or float32"},
      {"quantization", &engine.quantization,
       "fp8, int8 or int4 quantizes a plain checkpoint as it loads. A quantized one needs no flag"},
      {"kv-cache-dtype", &engine.kv_cache_dtype, "auto for the model's dtype, or fp8 (also fp8_e4m3)"},
      {"load-format", &engine.load_format, "auto (also hf, safetensors), or dummy for random weights from config.json"},
      {"skip-tokenizer-init", &engine.skip_tokenizer_init, "Load no tokenizer: token ids go in and out"},
      {"tensor-parallel-size", &engine.tensor_parallel_size, "How many ranks share each layer"},
      {"pipeline-parallel-size", &engine.pipeline_parallel_size, "How many stages the layers are cut into"},
      {.name = "max-model-len",
       .target = &engine.max_model_len,
       .help = "The most tokens in a prompt and its output together; auto or -1 for as many as fit",
       .takes_auto = true},
      {"max-num-seqs", &engine.max_num_seqs, "The most sequences that run at once"},
      {"max-num-batched-tokens", &engine.max_num_batched_tokens, "The most tokens in one step"},
      {"long-prefill-token-threshold", &engine.long_prefill_token_threshold,
       "The most tokens of one prompt in a step; 0 for no limit", 0},
      {"scheduling-policy", &engine.scheduling_policy, "fcfs, or priority to follow the requests' priorities"},
      {"block-size", &engine.block_size, "Tokens in a page of the KV cache"},
      {"gpu-memory-utilization", &engine.gpu_memory_utilization, "The share of the device's memory to use"},
      {"kv-cache-memory-bytes", &engine.kv_cache_memory_bytes, "The KV cache's size, in place of that share"},
      {"num-gpu-blocks-override", &engine.num_gpu_blocks_override, "The KV cache's size in pages, in place of both"},
      {"kv-offloading-size", &engine.kv_offloading_size, "GiB of the host's memory for what the KV cache evicts"},
      {"swap-space", &engine.swap_space, "Its older name"},
      {"disable-sliding-window", &engine.disable_sliding_window, "Keep every sequence within the model's window"},
      {"enable-prefix-caching", &engine.enable_prefix_caching, "Reuse the KV cache of prompts that start alike"},
      {"step-timeout", &engine.step_timeout,
       "Seconds after which a step counts as stuck, unless it is very large; 0 for never", 0},
      {"max-logprobs", &engine.max_logprobs, "The most logprobs that a request may ask for at each token", 0},
      {"sparse-prefill", &engine.sparse_prefill, "minference or auto: read long prompts faster, and approximately"},
      {"sparse-prefill-config", &engine.sparse_prefill_config, "For minference, a file with each head's pattern"},
      {"sparse-prefill-share", &engine.sparse_prefill_share,
       "For auto, the share of a head's attention to keep; by default 0.9"},
      {"sparse-prefill-start", &engine.sparse_prefill_start, "The position up to which prompts are read densely", 0},
      {"sparse-prefill-chunk", &engine.sparse_prefill_chunk, "How many of a prompt's tokens share one estimate"},
      {"limit-mm-per-prompt", &engine.limit_mm_per_prompt,
       R"(The most images in a prompt, as in {"image": 4} or image=4)"},
      {"language-model-only", &engine.language_model_only, "Load no encoder of images, as with a limit of 0"},
      {"enable-lora", &engine.enable_lora, "Let requests use LoRA adapters"},
      {"max-loras", &engine.max_loras, "The most adapters in one step"},
      {"max-lora-rank", &engine.max_lora_rank, "The highest rank that an adapter may have"},
      {"speculative-config", &engine.speculative_config,
       "A JSON object that turns speculation on: method or model, and num_speculative_tokens"},
      {"spec-method", &engine.spec_method, "Its method: ngram or draft_model"},
      {"spec-model", &engine.spec_model, "Its draft model"},
      {"spec-tokens", &engine.spec_tokens, "Its num_speculative_tokens"},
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
      {"max-body-bytes", &server.max_body_bytes, "The largest body of a request"},
      {"max-num-queued-reqs", &server.max_num_queued_reqs, "While so many sequences wait, new requests get a 429"},
      {"client-timeout", &server.client_timeout,
       "Seconds that a client may stall in sending a body or reading a reply"},
      {"shutdown-timeout", &server.shutdown_timeout, "Seconds that requests have to finish after SIGTERM", 0},
      {"disable-log-stats", &server.disable_log_stats, "Log no status line under load"},
  };
  for (Option& option : reply_options_of(server)) options.push_back(std::move(option));
  return options;
}

std::vector<Option> reply_options_of(ServerOptions& server) {
  std::vector<Option> options = {
      {"served-model-name", &server.served_model_name, "Names for the model in requests; replies give the first"},
      {"lora-modules", &server.lora_modules, "Adapters that requests may name as their model: NAME=PATH, or JSON"},
      {"trust-request-chat-template", &server.trust_request_chat_template, "Let a request bring its own template"},
      {"tool-call-parser", &server.tool_call_parser,
       "hermes, llama3_json, mistral, openai, pythonic, qwen3_coder, none, or auto to go by the template"},
      {"reasoning-parser", &server.reasoning_parser,
       "deepseek_r1, openai_gptoss, qwen3, none, or auto to go by the template"},
      {"enable-auto-tool-choice", &server.enable_auto_tool_choice, "Not needed: a parser is enough"},
  };
  for (Option& option : prompt_options_of(server)) options.push_back(std::move(option));
  return options;
}

std::vector<Option> prompt_options_of(ServerOptions& server) {
  return {
      {"chat-template", &server.chat_template, "A Jinja template, or its file, in place of the model's own"},
      {"default-chat-template-kwargs", &server.default_chat_template_kwargs,
       "A JSON object of variables for the template, unless a request gives them"},
      {"allowed-media-domains", &server.media.allowed_media_domains,
       "The only hosts that images may come from, which may be private ones; by default any public host"},
      {"allowed-local-media-path", &server.media.allowed_local_media_path, "A folder from which file: URLs may read"},
      {"mm-processor-kwargs", &server.media.mm_processor_kwargs,
       "A JSON object of settings for the processor of images, such as do_image_splitting"},
      {"mm-processor-cache-gb", &server.media.mm_processor_cache_gb, "GiB for images that have been processed"},
  };
}

}  // namespace octavo
