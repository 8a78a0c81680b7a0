/* OctavoSampling and logprobs, as plainly as they can be written. */

#ifndef PLAIN_SAMPLER_H
#define PLAIN_SAMPLER_H

#include <octavo/backend.h>
#include <stdbool.h>

/* What a sequence has to say about one token of the vocabulary. */
typedef struct Mark {
  float bias;
  int32_t draws;
  bool is_seen, is_suppressed;
} Mark;

typedef struct Slot {
  OctavoSampling sampling;
  int32_t last_drawn;
  Mark* marks;
} Slot;

typedef struct Candidate {
  double logit;
  int32_t token;
} Candidate;

/* One row of logits, and room to rank them. */
typedef struct Logits {
  const float* values;
  int32_t count;
  Candidate* ranking;
} Logits;

void admit(Slot* slot, const OctavoAdmission* admission, int32_t vocabulary);
/* The token at `position`. `mask` may be NULL. */
int32_t draw(Slot* slot, Logits logits, const uint32_t* mask, int32_t position);
/* Completes an answer that has its token, and lists the likeliest tokens in `top`. */
void score(Logits logits, OctavoAnswer* answer, OctavoLogprob* top, int32_t top_count);

#endif
