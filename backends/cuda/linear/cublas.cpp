#include "cuda/linear/cublas.h"

#include <dlfcn.h>

#include <array>
#include <string>

namespace octavo::cuda {
namespace {

// Too little for partial sums.
constexpr size_t kWorkspaceBytes = 1024;
constexpr int kFavourites = 3;

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw backend::Failure(status == CUBLAS_STATUS_ALLOC_FAILED ? OCTAVO_OUT_OF_MEMORY : OCTAVO_FAILED,
                         std::string("cuBLASLt could not ") + action + ": status " + std::to_string(status));
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw backend::Failure(OCTAVO_FAILED, std::string("cuBLASLt lacks ") + name);
  return symbol;
}

}  // namespace

// It is never closed: captured graphs hold its kernels.
struct Cublas::Library {
  void* handle;
#define OCTAVO_FIND(name) reinterpret_cast<decltype(&(name))>(find_symbol(handle, #name))
  decltype(&cublasLtCreate) create = OCTAVO_FIND(cublasLtCreate);
  decltype(&cublasLtDestroy) destroy = OCTAVO_FIND(cublasLtDestroy);
  decltype(&cublasLtMatmulDescInit_internal) init_operation = OCTAVO_FIND(cublasLtMatmulDescInit_internal);
  decltype(&cublasLtMatmulDescSetAttribute) set_operation = OCTAVO_FIND(cublasLtMatmulDescSetAttribute);
  decltype(&cublasLtMatrixLayoutInit_internal) init_layout = OCTAVO_FIND(cublasLtMatrixLayoutInit_internal);
  decltype(&cublasLtMatmulPreferenceInit_internal) init_preference = OCTAVO_FIND(cublasLtMatmulPreferenceInit_internal);
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference = OCTAVO_FIND(cublasLtMatmulPreferenceSetAttribute);
  decltype(&cublasLtMatmulAlgoGetHeuristic) find_algorithms = OCTAVO_FIND(cublasLtMatmulAlgoGetHeuristic);
  decltype(&cublasLtMatmul) multiply = OCTAVO_FIND(cublasLtMatmul);
#undef OCTAVO_FIND
};

// cuBLASLt is column-major, so it sees out' = transpose(weight') * in'.
struct Cublas::Description {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weight{}, in{}, out{};

  Description(const Library& library, const Product& product) {
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
      check(library.set_operation(&operation, attribute, static_cast<const void*>(&value), sizeof value),
            "describe a product");
    };
    const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout, cudaDataType type, int height, int width) {
      check(library.init_layout(&layout, sizeof layout, type, height, width, height), "describe a matrix");
    };
    check(library.init_operation(&operation, sizeof operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (product.bias != nullptr) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    }
    const cudaDataType element = product.dtype == OCTAVO_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    lay_out(weight, element, product.depth, product.columns);
    lay_out(in, element, product.depth, product.rows);
    lay_out(out, product.epilogue == Epilogue::kF32 ? CUDA_R_32F : element, product.columns, product.rows);
  }
};

std::unique_ptr<Cublas> Cublas::open() {
  const std::string name = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
  for (const char* folder : {"", OCTAVO_CUDA_LIBRARY_DIR "/"}) {
    void* library = dlopen((folder + name).c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library != nullptr) return std::unique_ptr<Cublas>(new Cublas(library));
  }
  return nullptr;
}

Cublas::Cublas(void* library)
    : library_(std::make_unique<Library>(library)), workspace_(allocate<std::byte>(kWorkspaceBytes)) {
  check(library_->create(&handle_), "start");
}

Cublas::~Cublas() { library_->destroy(handle_); }

std::vector<Cublas::Algorithm> Cublas::algorithms(const Product& product) const {
  // With an F32 output it would take the bias for F32 too.
  if (product.epilogue == Epilogue::kF32 && product.bias != nullptr) return {};
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(library_->init_preference(&preference, sizeof preference), "take a preference");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check(library_->set_preference(&preference, attribute, &value, sizeof value), "take a preference");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});

  Description it(*library_, product);
  std::array<cublasLtMatmulHeuristicResult_t, kFavourites> found{};
  int count = 0;
  const cublasStatus_t status = library_->find_algorithms(handle_, &it.operation, &it.weight, &it.in, &it.out, &it.out,
                                                          &preference, kFavourites, found.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check(status, "choose an algorithm");
  std::vector<Algorithm> algorithms(count);
  for (int i = 0; i < count; ++i) algorithms[i].settings = found[i].algo;
  return algorithms;
}

bool Cublas::multiply(const Queue& queue, const Product& product, const Algorithm& algorithm) const {
  constexpr float kOne = 1, kZero = 0;
  Description it(*library_, product);
  const cublasStatus_t status = library_->multiply(
      handle_, &it.operation, &kOne, product.weight, &it.weight, product.in, &it.in, &kZero, product.out, &it.out,
      product.out, &it.out, &algorithm.settings, workspace_.get(), kWorkspaceBytes, queue.stream);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check(status, "multiply");
  return true;
}

}  // namespace octavo::cuda
