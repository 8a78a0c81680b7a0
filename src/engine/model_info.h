#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/request.h"
#include "step/image.h"
#include "step/sparse.h"

namespace octavo {

class Config;
class Tokenizer;

struct ModelInfo {
  std::filesystem::path folder;
  std::filesystem::path tokenizer_folder;  // Which has the chat template too.
  std::string device;
  std::string dtype;
  int vocab_size = 0;
  int max_model_len = 0;
  int max_logprobs = 0;
  int page_size = 0;
  SparseChunks sparse_chunks;
  TileShape tile;
  int max_images = 0;          // In a prompt.
  std::string why_no_images;   // If that is 0: a clause that says why.
  int longest_span = 0;        // That cannot be divided, even to score it.
  int speculative_tokens = 0;  // The most that are guessed at once.
  std::vector<TokenId> eos_tokens;
  // From generation_config.json. Its max_tokens, if any, may exceed what a prompt leaves.
  SamplingParams sampling_defaults;
};

// Fills in eos_tokens and sampling_defaults, given the fields before them. Throws LoadError.
void read_generation_config(const EngineOptions& options, const Config& model_config, const Tokenizer* tokenizer,
                            ModelInfo& info);

}  // namespace octavo
