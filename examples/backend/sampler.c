#include "sampler.h"

#include <math.h>
#include <stdlib.h>

static int best_first(const void* first, const void* second) {
  const Candidate *a = first, *b = second;
  return a->logit > b->logit ? -1 : a->logit < b->logit ? 1 : a->token - b->token;
}

static void rank(Logits logits) {
  for (int32_t i = 0; i < logits.count; ++i) {
    if (isnan(logits.ranking[i].logit)) logits.ranking[i].logit = -INFINITY;
  }
  qsort(logits.ranking, logits.count, sizeof(Candidate), best_first);
}

static uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

static double noise(uint64_t key, uint64_t position, uint64_t token) {
  const uint64_t golden = 0x9E3779B97F4A7C15, bits = mix(mix(key + position * golden) + token * golden) >> 32;
  return -log(-log1p(-fmin((bits + 0.5) * 0x1p-32, 1 - 0x1p-24)));
}

void admit(Slot* slot, const OctavoAdmission* admission, int32_t vocabulary) {
  slot->sampling = admission->sampling;
  memset(slot->marks, 0, vocabulary * sizeof(Mark));
  for (int32_t i = 0; i < admission->bias_count; ++i) {
    slot->marks[admission->biases[i].token].bias = admission->biases[i].bias;
  }
  for (int32_t i = 0; i < admission->suppressed_count; ++i) slot->marks[admission->suppressed[i]].is_suppressed = true;
  for (int32_t i = 0; i < admission->history_count; ++i) {
    slot->marks[admission->history[i]].is_seen = true;
    slot->marks[admission->history[i]].draws += i >= admission->prompt_count;
  }
}

/* Steps 1 and 2, but for the mask. */
static double adjust(double x, const Mark* mark, const OctavoSampling* sampling, int32_t position) {
  if (mark->is_suppressed && position < sampling->suppress_until) return -INFINITY;
  x += mark->bias;
  if (mark->is_seen) x = x > 0 ? x / sampling->repetition_penalty : x * sampling->repetition_penalty;
  return mark->draws > 0 ? x - (double)sampling->frequency_penalty * mark->draws - sampling->presence_penalty : x;
}

/* Steps 3 to 5, at a temperature above 0 and with a finite best logit. */
static int32_t choose(Logits logits, const OctavoSampling* sampling, int32_t position) {
  Candidate* const ranking = logits.ranking;
  const double best = ranking[0].logit;
  const int32_t most = sampling->top_k > 0 && sampling->top_k < logits.count ? sampling->top_k : logits.count;
  int32_t kept = 0;
  double mass = 0;
  for (; kept < most; ++kept) {
    ranking[kept].logit = (ranking[kept].logit - best) / sampling->temperature;
    if (exp(ranking[kept].logit) < sampling->min_p) break;
    mass += exp(ranking[kept].logit);
  }
  Candidate winner = {-INFINITY, ranking[0].token};
  double wanted = sampling->top_p < 1 ? sampling->top_p * mass : INFINITY;
  for (int32_t i = 0; i < kept && wanted > 0; wanted -= exp(ranking[i++].logit)) {
    const Candidate entrant = {ranking[i].logit + noise(sampling->noise_key, position, ranking[i].token),
                               ranking[i].token};
    if (best_first(&entrant, &winner) < 0) winner = entrant;
  }
  return winner.token;
}

int32_t draw(Slot* slot, Logits logits, const uint32_t* mask, int32_t position) {
  for (int32_t token = 0; token < logits.count; ++token) {
    const bool is_allowed = mask == NULL || (mask[token / 32] >> token % 32 & 1) != 0;
    const double logit = adjust(logits.values[token], &slot->marks[token], &slot->sampling, position);
    logits.ranking[token] = (Candidate){is_allowed ? logit : -INFINITY, token};
  }
  rank(logits);
  const bool is_greedy = slot->sampling.temperature == 0 || !isfinite(logits.ranking[0].logit);
  slot->last_drawn = is_greedy ? logits.ranking[0].token : choose(logits, &slot->sampling, position);
  slot->marks[slot->last_drawn].is_seen = true;
  ++slot->marks[slot->last_drawn].draws;
  return slot->last_drawn;
}

void score(Logits logits, OctavoAnswer* answer, OctavoLogprob* top, int32_t top_count) {
  for (int32_t token = 0; token < logits.count; ++token)
    logits.ranking[token] = (Candidate){logits.values[token], token};
  rank(logits);
  double total = 0;
  for (int32_t i = 0; i < logits.count; ++i) total += exp(logits.ranking[i].logit - logits.ranking[0].logit);
  const double shift = logits.ranking[0].logit + log(total);
  for (int32_t i = 0; i < logits.count; ++i) {
    const OctavoLogprob entry = {logits.ranking[i].token, (float)(logits.ranking[i].logit - shift)};
    if (i < top_count) top[i] = entry;
    if (entry.token == answer->token) *answer = (OctavoAnswer){entry.token, entry.logprob, i + 1};
  }
}
