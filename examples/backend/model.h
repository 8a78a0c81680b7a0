#ifndef PLAIN_MODEL_H
#define PLAIN_MODEL_H

#include "sampler.h"

/* A token of the step. */
typedef struct Row {
  int32_t token, position, slot;
} Row;

/* What the core passes is valid only during the call, so a model keeps copies. */
struct OctavoModel {
  OctavoLimits limits;
  OctavoCacheGroup cache;
  int32_t op_count, weight_count, logits;
  OctavoOp* ops;
  OctavoValue* values;
  OctavoWeight* shapes;
  float** weights;
  char* arena;

  /* A page has for each layer and token its keys, and then its values. */
  size_t page_floats;
  float *pages, *host_pages;
  int32_t table_size, *tables; /* A page table for each slot. */
  Slot* slots;
  Mark* marks;

  int32_t row_count, output_count;
  Row* rows;
  int32_t* outputs; /* The token row of each output row. */
  float* scores;
  Candidate* ranking;
  OctavoAnswer* answers;
  OctavoLogprob* top;
};

float* row_of(const OctavoModel* model, int32_t value, int32_t row);
void run_op(OctavoModel* model, const OctavoOp* op);

#endif
