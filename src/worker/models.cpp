#include "worker/models.h"

#include <utility>

#include "base/arithmetic.h"

namespace octavo {
namespace {

double attention_parity(const Program& program) {
  // Attention kernels reach about this share of the arithmetic rate of matrix products.
  constexpr double kAttentionEfficiency = 0.75;
  double per_token = 0;
  double per_key = 0;
  for (const OctavoOp& op : program.ops) {
    if (op.kind == OCTAVO_OP_ATTENTION) {
      const double work = 2.0 * program.values[op.attention.in].width;
      const int window = program.cache_groups[op.attention.cache.group].window;
      per_key += window == 0 ? work : 0;
      per_token += work * window;
    } else if (op.kind == OCTAVO_OP_LINEAR && program.values[op.linear.in].rows == OCTAVO_ROWS_TOKENS) {
      per_token += static_cast<double>(program.values[op.linear.in].width) * program.values[op.linear.out].width;
    } else if (op.kind == OCTAVO_OP_EXPERTS) {
      per_token += 3.0 * (op.experts.chosen + op.experts.shared) * program.values[op.experts.in].width *
                   program.weights[op.experts.down].columns;
    }
  }
  constexpr double kNever = 1e9;
  return per_key == 0 ? kNever : kAttentionEfficiency * per_token / per_key;
}

// As far as it can be told without measuring.
Survey survey_of(const Device& device, const Programs& programs) {
  const Program& program = programs.main;
  Survey survey = {.device = device.describe(),
                   .limits = programs.limits,
                   .dtype = program.dtype,
                   .vocab_size = program.vocab_size,
                   .attention_parity = attention_parity(program),
                   .backend = device.backend(),
                   .passed_over = device.passed_over(),
                   .why_no_encoder = programs.why_no_encoder};
  for (const AdapterSite& site : program.sites) survey.adaptable.push_back(site.linear);
  return survey;
}

}  // namespace

Models::Models(const Device& device, Programs programs, const OctavoPeers* peers)
    : checkpoints_(std::move(programs.checkpoints)),
      survey_(survey_of(device, programs)),
      main_(device, std::move(programs.main), programs.limits, peers) {
  survey_.footprint = main_.footprint();
  survey_.cache_groups = main_.cache_groups();
  if (programs.encoder) add_encoder(device, std::move(*programs.encoder));
  if (programs.draft) add_draft(device, std::move(*programs.draft), programs.draft_limits);
}

void Models::add_encoder(const Device& device, Program program) {
  survey_.tiles = choose_tile_cache(program.encoder, survey_.limits.tokens);
  const OctavoFootprint more =
      encoder_.emplace(device, std::move(program), survey_.tiles, survey_.limits.tokens).footprint();
  survey_.footprint.weight_bytes += more.weight_bytes;
  survey_.footprint.workspace_bytes += more.workspace_bytes;
}

void Models::add_draft(const Device& device, Program program, const OctavoLimits& limits) {
  const int vocab_size = program.vocab_size;
  const Model& draft = draft_.emplace(device, std::move(program), limits);
  survey_.draft = {limits, draft.cache_groups(), vocab_size};
  survey_.footprint.weight_bytes += draft.footprint().weight_bytes;
  survey_.footprint.workspace_bytes += draft.footprint().workspace_bytes;
  survey_.footprint.page_bytes +=
      ceil_div<uint64_t>(draft.footprint().page_bytes * draft.cache_groups().size(), survey_.cache_groups.size());
}

void Models::load() {
  main_.load();
  if (encoder_) encoder_->load();
  if (draft_) draft_->load();
  checkpoints_.clear();
}

void Models::allocate_cache(const CacheSpec& cache) {
  main_.allocate_cache(cache);
  if (draft_) draft_->allocate_cache(survey_.draft.cache_beside(cache));
}

void Models::forward(const Step& step) {
  if (encoder_) encoder_->encode(step.encodings);
  std::vector<OctavoInset> insets;
  insets.reserve(step.insets.size());
  for (const Inset& inset : step.insets) {
    insets.push_back({inset.first_row, static_cast<int32_t>(inset.features.size()), inset.is_mutual,
                      encoder_ ? encoder_->gather(inset) : nullptr});
  }
  main_.forward(step, insets);
}

std::vector<StepResult> Models::run_draft(const std::vector<Step>& steps) {
  Model& draft = draft_.value();
  std::vector<StepResult> results;
  for (size_t started = 0; results.size() < steps.size();) {
    for (; started < steps.size() && std::cmp_less(started - results.size(), survey_.device.max_steps_in_flight);
         ++started) {
      draft.forward(steps[started]);
      draft.sample(steps[started]);
    }
    results.push_back(draft.wait(steps[results.size()]));
  }
  return results;
}

}  // namespace octavo
