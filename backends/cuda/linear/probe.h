#pragma once

#include "cuda/linear/product.h"

namespace octavo::cuda {

// Tells whether another kernel sums a product as ours do. It fills the input with random rows that repeat, so that a
// small product of ours gives the right answer for every row.
class Probe {
 public:
  Probe(const Queue& queue, const Product& product);

  // Waits for the queue.
  bool output_is_exact(const Queue& queue, int rows) const;

 private:
  Product product_;
  int row_halves_;  // The 16-bit halves of words in an output row.
  DeviceBuffer<uint16_t> expected_;
  PinnedBuffer<bool> exact_;
};

}  // namespace octavo::cuda
