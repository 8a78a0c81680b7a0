// Sparse prefill's patterns: MInference's files of them, and giving them to a program.

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "program/program.h"
#include "program/share.h"

namespace octavo {

// For each attention layer and query head.
using Patterns = std::vector<std::vector<OctavoPattern>>;

struct PatternShape {
  int layers = 0;
  int heads = 0;
};

// What MInference gives a head that its file leaves out.
inline constexpr OctavoPattern kUsualPattern = {.kind = OCTAVO_VERTICAL_SLASH, .columns = 1000, .diagonals = 6096};
// It keeps so many, whatever the file says.
inline constexpr int kUsualBlocks = 100;

PatternShape pattern_shape(const Program& program, TensorRank rank);

// Throws LoadError, also if the file is for another shape.
Patterns read_patterns(const std::filesystem::path& file, PatternShape shape);
// The text of such a file. `scores` has the shape of `patterns`.
std::string write_patterns(const Patterns& patterns, const std::vector<std::vector<double>>& scores);

// Layers with a window stay dense. Comes before the program is cut into stages.
void apply_patterns(Program& program, TensorRank rank, const Patterns& patterns);

}  // namespace octavo
