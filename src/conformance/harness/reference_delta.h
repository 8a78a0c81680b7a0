#pragma once

#include <vector>

#include "conformance/harness/estimate.h"
#include "conformance/harness/program.h"

namespace octavo::conformance {

// OctavoDeltaRule for one sequence. The errors in a state are far from independent, and later
// tokens correct them. So each token keeps the error that it brings in, and an output weighs
// those by how much it depends on that token.
class DeltaReference {
 public:
  DeltaReference(const Program& program, const OctavoDeltaRule& op);

  int length() const { return static_cast<int>(inputs_.size()); }
  // The row must outlive this object.
  void append(const Estimate& in);
  Estimate output(int position) const;

 private:
  // What one token did to one head.
  struct Update {
    Estimate q, k, v;
    Number beta, decay;
    Estimate correction;         // sigmoid(b) * (v - k S)
    Estimate read;               // q S
    std::vector<double> powers;  // The mean square of each column of S.
  };
  struct Head {
    std::vector<double> state;
    std::vector<Update> updates;
  };

  Estimate convolved() const;
  static void advance(std::vector<double>& state, Update& update);
  static Estimate read_with_history(const Head& head, int position);

  const Program& program_;
  const OctavoDeltaRule& op_;
  size_t key_width_, value_width_;
  std::vector<const Estimate*> inputs_;
  std::vector<Head> heads_;
};

}  // namespace octavo::conformance
