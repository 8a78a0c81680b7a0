/* The least that serves a Llama: one thread of the host, in F32. docs/plugins.md walks through it.
 *
 *   cc -O2 -shared -fPIC -fvisibility=hidden -I PREFIX/include backend.c ops.c sampler.c -lm -o liboctavo-plain.so */

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "model.h"

#define FAIL(status, ...) (snprintf(error->message, sizeof error->message, __VA_ARGS__), status)

/* ---- The device, which has no state ---- */

static OctavoStatus open_device(const OctavoDeviceOptions* options, OctavoDevice** device, OctavoError* error) {
  static char only;
  if (options->local_ranks > 1) return FAIL(OCTAVO_UNSUPPORTED, "it runs only one rank");
  *device = (OctavoDevice*)&only;
  return OCTAVO_OK;
}

static OctavoStatus describe(OctavoDevice* device, OctavoDeviceInfo* out, OctavoError* error) {
  (void)device, (void)error;
  const uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const OctavoDeviceInfo info = {.size = sizeof info,
                                 .name = "plain C",
                                 .total_bytes = memory,
                                 .free_bytes = memory / 2, /* A real one would ask. */
                                 .dtypes = 1 << OCTAVO_F32,
                                 .page_size = 16,
                                 .max_steps_in_flight = 1,
                                 .is_host = 1,
                                 .keeps_rule = 1};
  octavo_copy_sized(out, &info);
  return OCTAVO_OK;
}

static void close_device(OctavoDevice* device) { (void)device; }

/* ---- Loading ---- */

/* NULL if ops.c can run it. */
static const char* lack_for(const OctavoOp* op) {
  switch (op->kind) {
    case OCTAVO_OP_EMBED:
    case OCTAVO_OP_SELECT: return NULL;
    case OCTAVO_OP_NORM: return op->norm.kind != OCTAVO_NORM_RMS || op->norm.bias != OCTAVO_NONE ? "this norm" : NULL;
    case OCTAVO_OP_LINEAR: return op->linear.softcap > 0 ? "softcaps" : NULL;
    case OCTAVO_OP_ACTIVATION:
      return op->activation.kind != OCTAVO_SILU || !op->activation.gated ? "this activation" : NULL;
    case OCTAVO_OP_ROPE_STORE:
      return op->rope_store.query_norm != OCTAVO_NONE || op->rope_store.key_norm != OCTAVO_NONE ? "heads' norms" : NULL;
    case OCTAVO_OP_ATTENTION:
      return op->attention.softcap > 0 || op->attention.sinks != OCTAVO_NONE ? "softcaps and sinks" : NULL;
    default: return "this op";
  }
}

static size_t page_floats(const OctavoProgram* program) {
  const OctavoCacheGroup* cache = program->cache_groups;
  if (program->cache_group_count == 0) return 0;
  return (size_t)cache->layers * program->limits.page_size * 2 * cache->kv_heads * cache->head_dim;
}

static size_t vocabulary_of(const OctavoProgram* program) { return program->values[program->logits].width; }

static OctavoStatus measure(OctavoDevice* device, const OctavoProgram* program, OctavoFootprint* out,
                            OctavoError* error) {
  (void)device;
  for (int32_t i = 0; i < program->op_count; ++i) {
    const char* lack = lack_for(program->ops[i]);
    if (lack != NULL) return FAIL(OCTAVO_UNSUPPORTED, "it lacks %s, in an op of kind %d", lack, program->ops[i]->kind);
  }
  if (program->cache_packing != OCTAVO_PLAIN) return FAIL(OCTAVO_UNSUPPORTED, "it lacks an FP8 cache");
  if (program->cache_group_count > 1 || (program->cache_group_count == 1 && program->cache_groups->window > 0)) {
    return FAIL(OCTAVO_UNSUPPORTED, "it lacks windows and several groups of layers");
  }
  OctavoFootprint footprint = {
      .size = sizeof footprint,
      .workspace_bytes = program->arena_bytes + program->limits.slots * vocabulary_of(program) * sizeof(Mark),
      .page_bytes = page_floats(program) * sizeof(float)};
  for (const OctavoWeight* weight = program->weights; weight < program->weights + program->weight_count; ++weight) {
    if (weight->format.packing != OCTAVO_PLAIN) return FAIL(OCTAVO_UNSUPPORTED, "%s is quantized", weight->name);
    footprint.weight_bytes += (uint64_t)weight->rows * weight->columns * sizeof(float);
  }
  octavo_copy_sized(out, &footprint);
  return OCTAVO_OK;
}

static void unload(OctavoModel* model) {
  for (int32_t i = 0; i < model->weight_count; ++i) free(model->weights[i]);
  void* owned[] = {model->ops,        model->values,  model->shapes,  model->weights, model->arena, model->pages,
                   model->host_pages, model->tables,  model->slots,   model->marks,   model->rows,  model->outputs,
                   model->scores,     model->ranking, model->answers, model->top,     model};
  for (size_t i = 0; i < sizeof owned / sizeof *owned; ++i) free(owned[i]);
}

/* Zeroed memory, even for a count of 0; or NULL, and then it clears `fits`. */
static void* take(size_t count, size_t size, bool* fits) {
  void* memory = calloc(count + 1, size);
  if (memory == NULL) *fits = false;
  return memory;
}

static bool take_memory(OctavoModel* model, const OctavoProgram* program) {
  const size_t slots = program->limits.slots, outputs = program->limits.outputs;
  bool fits = true;
  model->ops = take(program->op_count, sizeof *model->ops, &fits);
  model->values = take(program->value_count, sizeof *model->values, &fits);
  model->shapes = take(program->weight_count, sizeof *model->shapes, &fits);
  model->weights = take(program->weight_count, sizeof *model->weights, &fits);
  model->arena = take(program->arena_bytes, 1, &fits);
  model->tables = take(slots * model->table_size, sizeof *model->tables, &fits);
  model->slots = take(slots, sizeof *model->slots, &fits);
  model->marks = take(slots * vocabulary_of(program), sizeof *model->marks, &fits);
  model->rows = take(program->limits.tokens, sizeof *model->rows, &fits);
  model->outputs = take(outputs, sizeof *model->outputs, &fits);
  model->scores = take(program->limits.positions, sizeof *model->scores, &fits);
  model->ranking = take(vocabulary_of(program), sizeof *model->ranking, &fits);
  model->answers = take(outputs, sizeof *model->answers, &fits);
  model->top = take(outputs * program->limits.top_logprobs, sizeof *model->top, &fits);
  for (; fits && model->weight_count < program->weight_count; ++model->weight_count) {
    const OctavoWeight* weight = &program->weights[model->weight_count];
    model->weights[model->weight_count] = take((size_t)weight->rows * weight->columns, sizeof(float), &fits);
  }
  return fits;
}

static OctavoStatus load(OctavoDevice* device, const OctavoProgram* program, OctavoModel** out, OctavoError* error) {
  OctavoFootprint footprint = {.size = sizeof footprint};
  const OctavoStatus status = measure(device, program, &footprint, error);
  if (status != OCTAVO_OK) return status;

  OctavoModel* model = malloc(sizeof *model);
  if (model == NULL) return FAIL(OCTAVO_OUT_OF_MEMORY, "the model does not fit");
  *model = (OctavoModel){.limits = program->limits,
                         .op_count = program->op_count,
                         .logits = program->logits,
                         .page_floats = page_floats(program),
                         .table_size = program->limits.positions / program->limits.page_size + 1};
  if (!take_memory(model, program)) {
    unload(model);
    return FAIL(OCTAVO_OUT_OF_MEMORY, "the model does not fit");
  }
  if (program->cache_group_count > 0) model->cache = *program->cache_groups;
  memcpy(model->values, program->values, program->value_count * sizeof *model->values);
  memcpy(model->shapes, program->weights, program->weight_count * sizeof *model->shapes);
  for (int32_t i = 0; i < program->op_count; ++i) {
    model->ops[i].size = sizeof(OctavoOp);
    octavo_copy_sized(&model->ops[i], program->ops[i]);
  }
  for (int32_t i = 0; i < program->weight_count; ++i) {
    program->read_weight(program->reader, i, 0, program->weights[i].rows, model->weights[i]);
  }
  for (int32_t i = 0; i < program->limits.slots; ++i) model->slots[i].marks = model->marks + i * vocabulary_of(program);
  *out = model;
  return OCTAVO_OK;
}

static OctavoStatus allocate_cache(OctavoModel* model, int32_t pages, int32_t host_pages, OctavoError* error) {
  bool fits = true;
  model->pages = take(pages * model->page_floats, sizeof(float), &fits);
  model->host_pages = take(host_pages * model->page_floats, sizeof(float), &fits);
  return fits ? OCTAVO_OK : FAIL(OCTAVO_OUT_OF_MEMORY, "%d pages do not fit", pages + host_pages);
}

/* ---- Steps, which are done by the time that `sample` returns ---- */

static void copy_page(const OctavoModel* model, OctavoCopy copy) {
  const bool saves = copy.kind == OCTAVO_SAVE || copy.kind == OCTAVO_SAVE_BESIDE;
  const bool loads = copy.kind == OCTAVO_LOAD || copy.kind == OCTAVO_LOAD_BESIDE;
  memcpy((saves ? model->host_pages : model->pages) + copy.to * model->page_floats,
         (loads ? model->host_pages : model->pages) + copy.from * model->page_floats,
         model->page_floats * sizeof(float));
}

static OctavoStatus forward(OctavoModel* model, const OctavoStep* step, OctavoError* error) {
  (void)error;
  for (int32_t i = 0; i < step->admission_count; ++i) {
    admit(&model->slots[step->admissions[i].slot], &step->admissions[i], model->values[model->logits].width);
  }
  for (int32_t i = 0; i < step->page_update_count; ++i) {
    const OctavoPageUpdate* update = &step->page_updates[i];
    model->tables[(size_t)update->slot * model->table_size + update->index] = update->page;
  }
  for (int32_t i = 0; i < step->copy_count; ++i) copy_page(model, step->copies[i]);

  model->row_count = model->output_count = 0;
  for (const OctavoSpan* span = step->spans; span < step->spans + step->span_count; ++span) {
    for (int32_t position = span->length - span->token_count; position < span->length; ++position) {
      const int32_t row = model->row_count++, token = step->tokens[row];
      model->rows[row] =
          (Row){token == OCTAVO_NONE ? model->slots[span->slot].last_drawn : token, position, span->slot};
      if (position >= span->length - span->output_count) model->outputs[model->output_count++] = row;
    }
  }
  for (int32_t i = 0; i < model->op_count; ++i) run_op(model, &model->ops[i]);
  return OCTAVO_OK;
}

static OctavoStatus sample(OctavoModel* model, const OctavoQueries* queries, OctavoError* error) {
  (void)error;
  for (int32_t i = 0; i < queries->count; ++i) {
    const OctavoQuery query = queries->rows[i];
    const Row* row = &model->rows[model->outputs[i]];
    const Logits logits = {row_of(model, model->logits, i), model->values[model->logits].width, model->ranking};
    const uint32_t* mask = queries->masks == NULL ? NULL : queries->masks[i];
    model->answers[i].token =
        query.token == OCTAVO_NONE ? draw(&model->slots[row->slot], logits, mask, row->position + 1) : query.token;
    if (query.top_logprobs == OCTAVO_NONE) continue;
    score(logits, &model->answers[i], model->top + (size_t)i * model->limits.top_logprobs, query.top_logprobs);
  }
  return OCTAVO_OK;
}

static OctavoStatus wait_for_step(OctavoModel* model, OctavoAnswers* out, OctavoError* error) {
  (void)error;
  const OctavoAnswers answers = {
      .size = sizeof answers, .count = model->output_count, .rows = model->answers, .top = model->top};
  octavo_copy_sized(out, &answers);
  return OCTAVO_OK;
}

static OctavoStatus read_value(OctavoModel* model, int32_t value, int32_t row_count, float* out, OctavoError* error) {
  (void)error;
  memcpy(out, row_of(model, value, 0), (size_t)row_count * model->values[value].width * sizeof(float));
  return OCTAVO_OK;
}

const OctavoBackend* octavo_backend(void) {
  static const OctavoBackend table = {.size = sizeof table,
                                      .version = OCTAVO_BACKEND_VERSION,
                                      .open = open_device,
                                      .describe = describe,
                                      .close = close_device,
                                      .measure = measure,
                                      .load = load,
                                      .allocate_cache = allocate_cache,
                                      .unload = unload,
                                      .forward = forward,
                                      .sample = sample,
                                      .wait = wait_for_step,
                                      .read_value = read_value};
  return &table;
}
