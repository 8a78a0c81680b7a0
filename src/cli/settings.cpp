#include "cli/settings.h"

namespace octavo {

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

std::vector<Option> options_of(ConformanceOptions& conformance) {
  return {
      {"device", &conformance.device, "The back end to check"},
      {"filter", &conformance.filter,
       "Patterns of the tests' names, with colons between. Those after a dash are left out"},
      {"strict", &conformance.strict, "Fail a test whose program the back end refuses, rather than skip it"},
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

std::vector<Option> options_of(SparseSearchOptions& search) {
  return {
      {"output", &search.output, "The file of patterns to write"},
      {"prompt-file", &search.prompt_file, "A text to read, in place of a made-up task of retrieval"},
      {"input-len", &search.input_len, "Tokens in the prompt; by default 30,000 or as many as fit"},
      {"budget", &search.budget, "About how many columns and diagonals each head may keep; by default 1,024"},
      {"density", &search.density,
       "In its place, the share of attention to keep, which goes to the heads that need it most"},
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
