#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ascend/device.h"
#include "ascend/memory.h"

namespace octavo::ascend {

// A quantized matrix as aclnnWeightQuantBatchMatmulV2 takes it: an element is (number + offset) * scale.
struct Packed {
  Tensor numbers, scales;  // A column for each output.
  std::optional<Tensor> offsets;
  int group = 0;  // 0 if an output has one scale.
};

// A program's weights on the device, each in the form that its operators take.
class Weights {
 public:
  Weights(const Device& device, const OctavoProgram& program);

  static size_t bytes(const OctavoProgram& program);

  // In its own dtype.
  Tensor matrix(int weight) const { return table(weight).slice(0, 0, table(weight).shape[0] - 1); }
  // The same, and then a row of zeros.
  const Tensor& table(int weight) const { return tensors_.at({weight, Form::kTable}).front(); }
  // In F32, with `addend` added to each element.
  const Tensor& vector(int weight, float addend = 0) const { return tensors_.at({weight, Form::kVector, addend})[0]; }
  // In the type that a product with this matrix wants.
  std::optional<Tensor> bias(int weight, bool is_of_packed) const;
  // An OctavoGather's, each greater by 1.
  const Tensor& order(int weight) const { return tensors_.at({weight, Form::kOrder}).front(); }
  // Null for a plain one.
  const Packed* packed(int weight) const { return packed_.contains(weight) ? &packed_.at(weight) : nullptr; }

 private:
  enum class Form { kTable, kRow, kVector, kOrder, kPacked };
  struct Use {
    int weight;
    Form form;
    float addend = 0;

    auto operator<=>(const Use&) const = default;
  };
  using Tensors = std::map<Use, std::vector<Tensor>>;

  static Form form_of_bias(OctavoDType dtype, bool is_of_packed);
  // With their shapes and types, but in no memory.
  static Tensors plan(const OctavoProgram& program);
  static std::vector<Tensor> shapes_of(const OctavoWeight& weight, Form form);

  OctavoDType dtype_;
  Pool pool_;
  Tensors tensors_;
  std::map<int, Packed> packed_;
};

// The one row of a plain weight.
std::vector<float> read_vector(const OctavoProgram& program, int weight);

}  // namespace octavo::ascend
