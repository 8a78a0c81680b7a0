#pragma once

#include <optional>
#include <string>
#include <vector>

namespace octavo {

// Each field is the flag of the same name, which is that of `vllm bench serve`.
struct LoadOptions {
  std::string backend = "openai";
  std::string base_url;
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string endpoint;
  std::string model;
  std::string served_model_name;
  std::string tokenizer;
  bool skip_tokenizer_init = false;

  std::string dataset_name = "random";
  std::string dataset_path;
  int num_prompts = 1000;
  int random_input_len = 1024;
  int random_output_len = 128;
  double random_range_ratio = 0;
  int random_prefix_len = 0;
  int prefix_repetition_prefix_len = 256;
  int prefix_repetition_suffix_len = 256;
  int prefix_repetition_num_prefixes = 10;
  int prefix_repetition_output_len = 128;
  std::optional<int> sharegpt_output_len;
  int seed = 0;

  std::optional<double> request_rate;
  double burstiness = 1;
  std::optional<int> max_concurrency;
  int num_warmups = 1;
  int timeout = 3600;
  bool ignore_eos = false;
  std::optional<double> temperature;
  std::optional<double> top_p;

  std::vector<int> metric_percentiles = {99};
  std::string output_json;
};

}  // namespace octavo
