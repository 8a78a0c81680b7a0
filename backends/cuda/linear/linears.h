#pragma once

#include <map>
#include <memory>
#include <span>
#include <tuple>

#include "cuda/linear/cublas.h"
#include "cuda/linear/product.h"

namespace octavo::cuda {

// Chooses the kernel for each product. On Hopper that is always one of ours: they match cuBLASLt's speed there, fuse
// the gate, and spare the start the best part of a second. Elsewhere it is cuBLASLt's, where that gives our bits.
class Linears {
 public:
  // Whether `multiply` would take it with a gate as its epilogue.
  static bool fuses_gate(const Gpu& gpu, Product product);

  // Takes the program's products at their most rows, with the weights in place. Overwrites their inputs and outputs.
  void check_cublas(const Queue& queue, std::span<const Product> products);

  void multiply(const Queue& queue, const Product& product) const;

 private:
  using Shape = std::tuple<int, int, Epilogue, bool>;
  // By the most rows that each serves.
  using Algorithms = std::map<int, Cublas::Algorithm>;

  static Shape shape_of(const Product& product) {
    return {product.columns, product.depth, product.epilogue, product.bias != nullptr};
  }

  Algorithms find_exact_algorithms(const Queue& queue, Product product) const;

  std::unique_ptr<Cublas> cublas_;
  std::map<Shape, Algorithms> algorithms_;
};

}  // namespace octavo::cuda
