#pragma once

#include <octavo/backend.h>

#include <span>
#include <vector>

#include "cuda/sampler/kernels.h"
#include "cuda/slots.h"
#include "cuda/support/staging.h"

namespace octavo::cuda {

// Those of a step's output rows.
std::vector<RowPlace> place_outputs(std::span<const OctavoSpan> spans);

// Answers a step's queries from its logits, and keeps the slots' sampling settings and counts.
class Sampler {
 public:
  static uint64_t workspace_bytes(const OctavoLimits& limits, int vocabulary);

  Sampler(const OctavoLimits& limits, int vocabulary, float* logits, const Slots::Arrays& slots);

  void admit(const Queue& queue, Staging& staging, std::span<const OctavoAdmission> admissions);
  // `answers` and `top` are pinned, and filled when the queue gets there.
  void sample(const Queue& queue, Staging& staging, const OctavoQueries& asked, std::span<const RowPlace> places,
              OctavoAnswer* answers, OctavoLogprob* top) const;

 private:
  // Kept on the host and sent with each draw, since a slot's edits may be as many as the vocabulary.
  struct Settings {
    OctavoSampling sampling;
    std::vector<LogitEdit> edits;
  };

  void upload_masks(const Queue& queue, Staging& staging, const OctavoQueries& queries,
                    std::span<SampleRow> rows) const;

  std::vector<Settings> settings_;
  size_t mask_words_;
  DeviceBuffer<uint32_t> masks_;
  DeviceBuffer<uint32_t> counts_;
  DeviceBuffer<SampleRow> rows_;
  DeviceBuffer<ChunkSummary> summaries_;
  SamplerMemory memory_;
};

}  // namespace octavo::cuda
