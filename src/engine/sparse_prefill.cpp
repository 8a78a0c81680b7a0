#include "engine/sparse_prefill.h"

#include <limits>

#include "base/error.h"

namespace octavo {
namespace {

// Estimating costs a pass over the keys for each chunk, so a device that can afford long steps gets long chunks. Before
// the start, attention is too small a part of the work to be worth approximating.
constexpr SparseChunks kHostChunks = {.length = 2048, .start = 4096};
constexpr SparseChunks kDeviceChunks = {.length = 8192, .start = 16384};

constexpr double kUsualShare = 0.9;
// Each is copied out of the cache for each chunk.
constexpr int kMostColumnsByMass = 4096;

void check_tiles(const char* name, const char* flag, std::optional<int> value, int least) {
  if (value && (*value < least || *value > 1 << 20 || *value % OCTAVO_SPARSE_TILE != 0)) {
    throw InvalidArgument(name, "{} must be a multiple of {} from {} to {}, not {}", flag, OCTAVO_SPARSE_TILE, least,
                          1 << 20, *value);
  }
}

OctavoPattern pattern_by_mass(double share) {
  if (share == 1) return {.kind = OCTAVO_A_SHAPE, .diagonals = std::numeric_limits<int32_t>::max()};
  return {.kind = OCTAVO_BY_MASS, .columns = kMostColumnsByMass, .share = static_cast<float>(share)};
}

}  // namespace

void check_sparse_options(const EngineOptions& options) {
  const std::string& mode = options.sparse_prefill;
  if (!mode.empty() && mode != "minference" && mode != "auto") {
    throw InvalidArgument("sparse_prefill", "--sparse-prefill must be one of minference, auto, not '{}'", mode);
  }
  if (!options.sparse_prefill_config.empty() && mode != "minference") {
    throw InvalidArgument("sparse_prefill_config", "--sparse-prefill-config needs --sparse-prefill minference");
  }
  const std::optional<double> share = options.sparse_prefill_share;
  if (share && mode != "auto") {
    throw InvalidArgument("sparse_prefill_share", "--sparse-prefill-share needs --sparse-prefill auto");
  }
  if (share && !(*share > 0 && *share <= 1)) {
    throw InvalidArgument("sparse_prefill_share", "--sparse-prefill-share must be above 0 and at most 1, not {}",
                          *share);
  }
  if (mode.empty() && (options.sparse_prefill_start || options.sparse_prefill_chunk)) {
    throw InvalidArgument("sparse_prefill", "--sparse-prefill-{} needs --sparse-prefill",
                          options.sparse_prefill_start ? "start" : "chunk");
  }
  check_tiles("sparse_prefill_start", "--sparse-prefill-start", options.sparse_prefill_start, 0);
  check_tiles("sparse_prefill_chunk", "--sparse-prefill-chunk", options.sparse_prefill_chunk, SparseChunks::kShortest);
}

SparseChunks choose_chunks(const EngineOptions& options, const OctavoDeviceInfo& device) {
  if (options.sparse_prefill.empty()) return {};
  if (device.sparse_prefill == 0) {
    throw InvalidArgument("sparse_prefill", "--sparse-prefill is {}, which {} does not support", options.sparse_prefill,
                          device.name);
  }
  const SparseChunks usual = device.is_host != 0 ? kHostChunks : kDeviceChunks;
  return {options.sparse_prefill_chunk.value_or(usual.length), options.sparse_prefill_start.value_or(usual.start)};
}

void make_sparse(const EngineOptions& options, Program& program, TensorRank rank) {
  if (options.sparse_prefill.empty()) return;
  const PatternShape shape = pattern_shape(program, rank);
  if (!options.sparse_prefill_config.empty()) {
    apply_patterns(program, rank, read_patterns(options.sparse_prefill_config, shape));
    return;
  }
  const OctavoPattern pattern = options.sparse_prefill == "auto"
                                    ? pattern_by_mass(options.sparse_prefill_share.value_or(kUsualShare))
                                    : kUsualPattern;
  apply_patterns(program, rank, Patterns(shape.layers, std::vector(shape.heads, pattern)));
}

}  // namespace octavo
