// cuBLASLt, opened at run time and forbidden to split K.

#pragma once

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "cuda/linear/product.h"

namespace octavo::cuda {

class Cublas {
 public:
  struct Algorithm {
    cublasLtMatmulAlgo_t settings;
  };

  // Null if the library is not installed.
  static std::unique_ptr<Cublas> open();
  ~Cublas();

  // The library's favourites for a product without a gate, best first. NVIDIA does not promise their order of sums.
  std::vector<Algorithm> algorithms(const Product& product) const;
  // Launches nothing, and returns false, if the algorithm does not take this product.
  bool multiply(const Queue& queue, const Product& product, const Algorithm& algorithm) const;

 private:
  struct Library;
  struct Description;

  explicit Cublas(void* library);

  std::unique_ptr<Library> library_;
  cublasLtHandle_t handle_ = nullptr;
  DeviceBuffer<std::byte> workspace_;
};

}  // namespace octavo::cuda
