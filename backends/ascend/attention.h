#pragma once

#include <map>
#include <utility>
#include <vector>

#include "ascend/batch.h"
#include "ascend/cache.h"
#include "ascend/resources.h"

namespace octavo::ascend {

// OctavoRopeStore and OctavoAttention. One operator attends for prompts, their later chunks and decoding alike, always
// from the cache.
class Attention {
 public:
  static constexpr int64_t kMaskSize = 2048;

  Attention(const Resources& resources, const Cache& cache, const OctavoProgram& program);

  static size_t staging_bytes(const OctavoProgram& program);

  // Before the step's ops.
  void begin(const Batch& batch);
  void store(const OctavoRopeStore& op, const Tensor& in, const Tensor& out);
  void attend(const OctavoAttention& op, const Tensor& in, const Tensor& out);

 private:
  // What the layers with the same frequencies and scale share.
  struct Rotation {
    std::vector<float> frequencies;
    Tensor cosines, sines;  // [1, tokens, 1, 2 * frequencies]
  };
  struct Group {
    OctavoCacheGroup shape;
    Tensor places, blocks;  // Where each token row goes in a plane, and each span's blocks.
  };
  // The spans of one call of the operator.
  struct Call {
    int first_span = 0, first_row = 0;
    Shape query_ends, lengths;
  };

  void stage_angles(const Batch& batch, float scale, Rotation& rotation) const;
  void stage_tables(const Batch& batch, int index);
  void plan_calls(const Batch& batch);
  void prepare_heads(const OctavoRopeStore& op, int norm, const Tensor& in, const Tensor& out);

  Resources resources_;
  const Cache& cache_;
  Memory mask_memory_;
  Tensor mask_;
  std::map<std::pair<int, float>, Rotation> rotations_;  // By weight and scale.
  std::vector<Group> groups_;
  std::vector<Call> calls_;
};

}  // namespace octavo::ascend
