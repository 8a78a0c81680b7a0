#pragma once

namespace octavo {

// A rank's place in a deployment. Ranks are numbered stage by stage.
struct Place {
  int rank = 0;
  int tensor_ranks = 1;
  int stages = 1;
  // Among the ranks on its host, as in OctavoDeviceOptions.
  int local_rank = 0;
  int local_ranks = 1;
  bool has_own_cpus = false;

  int ranks() const { return tensor_ranks * stages; }
  int tensor_rank() const { return rank % tensor_ranks; }
  int stage() const { return rank / tensor_ranks; }
  // The last stage's ranks all draw the same tokens, and this one reports them.
  int answering_rank() const { return ranks() - tensor_ranks; }
};

}  // namespace octavo
