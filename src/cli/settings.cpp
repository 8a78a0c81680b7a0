#include "cli/settings.h"

namespace octavo {

std::vector<Option> options_of(EngineOptions& engine) {
  return {
      {"model", &engine.model, "A checkpoint's folder, or its id on the Hugging Face Hub"},
      {"revision", &engine.revision, "The Hub's branch, tag or commit"},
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
  return {
      {"host", &server.host, "The address to listen on"},
      {"port", &server.port, "0 picks a free one", 0, 65535},
      {"served-model-name", &server.served_model_name, "Names for the model in requests; replies give the first"},
      {"chat-template", &server.chat_template, "A Jinja template, or its file, in place of the model's own"},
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

}  // namespace octavo
