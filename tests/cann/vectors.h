#pragma once

// For the inner loops, which a real model spends its time in.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define OCTAVO_WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define OCTAVO_WIDEST_VECTORS
#endif
