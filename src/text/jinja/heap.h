// The memory and the budget of one rendering. Passing a limit throws TemplateError.

#pragma once

#include <memory>
#include <memory_resource>
#include <string>
#include <utility>
#include <vector>

#include "text/jinja/error.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/value.h"

namespace octavo::jinja {

// Frees nothing until it is destroyed.
class Heap {
 public:
  // One level of recursion.
  class Nesting {
   public:
    explicit Nesting(Heap& heap);
    ~Nesting() { --heap_.depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

   private:
    Heap& heap_;
  };

  explicit Heap(const Limits& limits);
  ~Heap();

  void step(size_t count = 1);
  void read(size_t bytes) { step(bytes / 16); }
  // Counts memory that is held elsewhere.
  void reserve(size_t bytes);
  void check_size(size_t bytes) const;
  // For a string that is being built.
  void append(std::string& text, std::string_view more);

  // These copy.
  Value string(std::string_view text);
  Value sequence(Kind kind, std::span<const Value> items);
  Value list(std::span<const Value> items) { return sequence(Kind::kList, items); }
  Value pair(const Value& first, const Value& second);
  Value generator(std::span<const Value> items);

  // Of two strings, lists or tuples. It leaves slack after the result, so that a template that adds
  // each message to all the ones before takes linear time.
  Value concatenate(const Value& left, const Value& right);

  template <typename T, typename... Args>
  T& make(Args&&... args) {
    return static_cast<T&>(adopt(new T(std::forward<Args>(args)...), sizeof(T)));
  }

 private:
  char* allocate(size_t bytes);
  Object& adopt(Object* object, size_t bytes);

  Limits limits_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
  int depth_ = 0;
  std::pmr::monotonic_buffer_resource memory_;
  std::vector<std::unique_ptr<Object>> objects_;
};

}  // namespace octavo::jinja
