/* The seven ops of a Llama. Each row is computed by itself, in one order, and so the rule holds. */

#include <math.h>

#include "model.h"

float* row_of(const OctavoModel* model, int32_t value, int32_t row) {
  return (float*)(model->arena + model->values[value].offset) + (size_t)row * model->values[value].width;
}

static int32_t row_count(const OctavoModel* model, int32_t value) {
  return model->values[value].rows == OCTAVO_ROWS_TOKENS ? model->row_count : model->output_count;
}

/* Several sums at once, which a compiler can put in a vector. */
static float dot(const float* a, const float* b, int32_t count) {
  enum { LANES = 8 };
  float sums[LANES] = {0}, total = 0;
  int32_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    for (int lane = 0; lane < LANES; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) total += a[i] * b[i];
  for (int lane = 0; lane < LANES; ++lane) total += sums[lane];
  return total;
}

static void embed(const OctavoModel* model, const OctavoEmbed* op) {
  const OctavoWeight* table = &model->shapes[op->table];
  for (int32_t row = 0; row < model->row_count; ++row) {
    const int64_t index = model->rows[row].token - op->first_token;
    const bool is_there = index >= 0 && index < table->rows;
    float* out = row_of(model, op->out, row);
    for (int32_t i = 0; i < table->columns; ++i) {
      out[i] = is_there ? model->weights[op->table][index * table->columns + i] * op->scale : 0;
    }
  }
}

static void norm(const OctavoModel* model, const OctavoNorm* op) {
  const int32_t width = model->values[op->out].width;
  for (int32_t row = 0; row < row_count(model, op->out); ++row) {
    const float* in = row_of(model, op->in, row);
    if (op->sum != OCTAVO_NONE) {
      float* sum = row_of(model, op->sum, row);
      for (int32_t i = 0; i < width; ++i) sum[i] = in[i] + row_of(model, op->residual, row)[i];
      in = sum;
    }
    double squares = 0;
    for (int32_t i = 0; i < width; ++i) squares += (double)in[i] * in[i];
    const float factor = (float)(1 / sqrt(squares / width + op->epsilon));
    float* out = row_of(model, op->out, row);
    for (int32_t i = 0; i < width; ++i) out[i] = in[i] * factor * (model->weights[op->weight][i] + op->weight_offset);
  }
}

static void linear(const OctavoModel* model, const OctavoLinear* op) {
  const OctavoWeight* shape = &model->shapes[op->weight];
  for (int32_t column = 0; column < shape->rows; ++column) {
    const float* weights = model->weights[op->weight] + (size_t)column * shape->columns;
    const float bias = op->bias == OCTAVO_NONE ? 0 : model->weights[op->bias][column];
    for (int32_t row = 0; row < row_count(model, op->out); ++row) {
      row_of(model, op->out, row)[column] = dot(row_of(model, op->in, row), weights, shape->columns) + bias;
    }
  }
}

static void gated_silu(const OctavoModel* model, const OctavoActivation* op) {
  const int32_t width = model->values[op->out].width;
  for (int32_t row = 0; row < row_count(model, op->out); ++row) {
    const float* in = row_of(model, op->in, row);
    for (int32_t i = 0; i < width; ++i) row_of(model, op->out, row)[i] = in[i] / (1 + expf(-in[i])) * in[width + i];
  }
}

/* A position's keys, which its values follow. */
static float* cached(const OctavoModel* model, int32_t slot, int32_t layer, int32_t position) {
  const int32_t page_size = model->limits.page_size;
  const int32_t page = model->tables[(size_t)slot * model->table_size + position / page_size];
  const size_t token = (size_t)layer * page_size + position % page_size;
  return model->pages + page * model->page_floats + token * 2 * model->cache.kv_heads * model->cache.head_dim;
}

static void rotate(const OctavoModel* model, const OctavoRopeStore* op, int32_t position, float* heads, int32_t count) {
  const int32_t pairs = op->frequencies == OCTAVO_NONE ? 0 : model->shapes[op->frequencies].columns;
  for (int32_t i = 0; i < pairs; ++i) {
    const float angle = (float)position * model->weights[op->frequencies][i];
    const float cosine = cosf(angle) * op->rope_scale, sine = sinf(angle) * op->rope_scale;
    for (float* head = heads; head < heads + count * model->cache.head_dim; head += model->cache.head_dim) {
      const float a = head[i], b = head[i + pairs];
      head[i] = a * cosine - b * sine;
      head[i + pairs] = b * cosine + a * sine;
    }
  }
}

static void rope_store(const OctavoModel* model, const OctavoRopeStore* op) {
  const int32_t queries = op->heads * model->cache.head_dim;
  for (int32_t row = 0; row < model->row_count; ++row) {
    const Row* token = &model->rows[row];
    const float* in = row_of(model, op->in, row);
    float *out = row_of(model, op->out, row), *keys = cached(model, token->slot, op->cache.layer, token->position);
    memcpy(out, in, queries * sizeof(float));
    memcpy(keys, in + queries, (model->values[op->in].width - queries) * sizeof(float));
    rotate(model, op, token->position, out, op->heads);
    rotate(model, op, token->position, keys, model->cache.kv_heads);
  }
}

static void attend(const OctavoModel* model, const OctavoAttention* op, int32_t row, int32_t head) {
  const Row* token = &model->rows[row];
  const int32_t width = model->cache.head_dim, key = head / (op->heads / model->cache.kv_heads) * width;
  const int32_t value = model->cache.kv_heads * width + key;
  const float* query = row_of(model, op->in, row) + head * width;
  float* scores = model->scores;
  float peak = -INFINITY;
  for (int32_t past = 0; past <= token->position; ++past) {
    scores[past] = op->scale * dot(query, cached(model, token->slot, op->cache.layer, past) + key, width);
    peak = fmaxf(peak, scores[past]);
  }
  double total = 0;
  for (int32_t past = 0; past <= token->position; ++past) total += scores[past] = expf(scores[past] - peak);
  float* out = memset(row_of(model, op->out, row) + head * width, 0, width * sizeof(float));
  for (int32_t past = 0; past <= token->position; ++past) {
    const float *values = cached(model, token->slot, op->cache.layer, past) + value,
                share = (float)(scores[past] / total);
    for (int32_t i = 0; i < width; ++i) out[i] += share * values[i];
  }
}

static void attention(const OctavoModel* model, const OctavoAttention* op) {
  for (int32_t row = 0; row < model->row_count; ++row) {
    for (int32_t head = 0; head < op->heads; ++head) attend(model, op, row, head);
  }
}

static void select_outputs(const OctavoModel* model, const OctavoSelect* op) {
  const size_t bytes = model->values[op->out].width * sizeof(float);
  for (int32_t row = 0; row < model->output_count; ++row) {
    memcpy(row_of(model, op->out, row), row_of(model, op->in, model->outputs[row]), bytes);
  }
}

void run_op(OctavoModel* model, const OctavoOp* op) {
  if (op->kind == OCTAVO_OP_EMBED) embed(model, &op->embed);
  if (op->kind == OCTAVO_OP_NORM) norm(model, &op->norm);
  if (op->kind == OCTAVO_OP_LINEAR) linear(model, &op->linear);
  if (op->kind == OCTAVO_OP_ACTIVATION) gated_silu(model, &op->activation);
  if (op->kind == OCTAVO_OP_ROPE_STORE) rope_store(model, &op->rope_store);
  if (op->kind == OCTAVO_OP_ATTENTION) attention(model, &op->attention);
  if (op->kind == OCTAVO_OP_SELECT) select_outputs(model, &op->select);
}
