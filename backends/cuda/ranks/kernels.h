// What is done with the ranks' parts, which lie one after the other. Both start only when NCCL's kernel has ended.

#pragma once

#include "cuda/rowwise/rowwise.h"

namespace octavo::cuda {

// Adds parts of `count` elements, a multiple of 8, in F32 and in their order.
void sum_parts(const Queue& queue, OctavoDType dtype, void* out, const void* parts, size_t count, int ranks);

// Lays F32 parts of the same rows side by side, as far as out's width reaches, which may be any.
void join_parts(const Queue& queue, const Rows& out, const float* parts, int part_width);

}  // namespace octavo::cuda
