/* The interface between Octavo and a back end: a shared library that runs programs on one kind of
 * device. The library exports one symbol, `octavo_backend`.
 *
 * - Within one OCTAVO_BACKEND_VERSION, either side may have the later header. A struct that begins with `size` may gain
 *   fields past its old sizeof, whose 0 means what their absence did. Whoever provides the memory sets `size`, and the
 *   other side keeps within it, as octavo_copy_sized does. The other structs never change.
 * - Enums may gain values. Those in a program, a back end refuses if it does not know them. Anything else that is new
 *   comes only to a back end that declares it in OctavoDeviceInfo.
 * - Pointers that the core passes are valid during the call only, but for OctavoPeers.
 * - Calls on one device never overlap, but may come from different threads. It may have several models, such as
 *   an encoder of images or a draft model beside the main one, and each has its own steps in flight.
 * - No exception crosses: a function that can fail returns a status and fills in `error`.
 *
 * The rule: a row's bits depend only on its sequence's tokens, the weights, the programs and the
 * devices. They do not depend on the other rows of a step, on how the sequence was cut into spans,
 * or on which slot and pages it was given. A back end says whether it keeps the rule. */

#ifndef OCTAVO_BACKEND_H
#define OCTAVO_BACKEND_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OCTAVO_BACKEND_VERSION 1

/* An absent value, weight or token. */
#define OCTAVO_NONE (-1)

typedef enum OctavoStatus {
  OCTAVO_OK = 0,
  OCTAVO_UNAVAILABLE = 1, /* No such device, driver or library on this machine. */
  OCTAVO_UNSUPPORTED = 2, /* The program needs something that the back end lacks. */
  OCTAVO_OUT_OF_MEMORY = 3,
  OCTAVO_FAILED = 4,    /* The device failed. Only `unload` and `close` may follow. */
  OCTAVO_NEEDS_BF16 = 5 /* As OCTAVO_UNSUPPORTED, of an F16 program that the back end would take in BF16. */
} OctavoStatus;

typedef struct OctavoError {
  char message[512]; /* One line that names the cause, ended by a zero. */
} OctavoError;

typedef enum OctavoDType { OCTAVO_F32 = 0, OCTAVO_F16 = 1, OCTAVO_BF16 = 2 } OctavoDType;

/* Copies a struct that begins with `size` over another of its type, which keeps its own size. Fields that `from` is
 * too short to have become 0, and those that `to` is too short to have are left out. */
static inline void octavo_copy_sized(void* to, const void* from) {
  const size_t room = *(const size_t*)to, given = *(const size_t*)from, both = given < room ? given : room;
  memcpy((char*)to + sizeof room, (const char*)from + sizeof room, both - sizeof room);
  memset((char*)to + both, 0, room - both);
}

/* ---- Devices ---- */

typedef struct OctavoDeviceOptions {
  size_t size;
  int32_t threads; /* Host threads to compute with; 0 leaves it to the back end. */
  /* Which of this host's ranks the process is, and so which device it takes. Ranks that share a
   * device divide its cores and memory, and `describe` tells of this one's part. */
  int32_t local_rank, local_ranks;
  uint8_t has_own_cpus; /* A launcher has divided the host's cores already, by the affinity masks. */
} OctavoDeviceOptions;

typedef struct OctavoDeviceInfo {
  size_t size;
  char name[128];              /* For the log, with the instruction set where there is a choice. */
  uint64_t total_bytes;        /* The memory that this process could have, used or not. */
  uint64_t free_bytes;         /* What it can allocate now. */
  uint32_t dtypes;             /* Bit `1 << t` is set for each OctavoDType that a program may have. */
  int32_t page_size;           /* Tokens in a cache page. It takes multiples of this too. */
  int32_t max_steps_in_flight; /* 2, or 1 for a back end that needs each drawn token on the host. */
  int32_t device_count;        /* Of its kind on this host, one for each `local_rank`. 0 counts as 1. */
  uint8_t is_host;             /* Its memory is the host's, shared with other programs. */
  uint8_t f32_values;          /* It wants values in F32 whatever the program's dtype. */
  uint8_t keeps_rule;
  /* Without one of these four, the core refuses what would need it, or does without. */
  uint8_t sparse_prefill; /* It takes OctavoPatterns. */
  uint8_t images;         /* It takes OctavoInsets, OctavoInput, OctavoMerge and OCTAVO_GELU_QUICK. */
  uint8_t adapters;       /* It takes OctavoAdapt. */
  uint8_t guesses;        /* It takes spans with `guesses` and `rewind`. */
  /* Which inputs it can round; see OctavoFormat. The first two are for linears whose checkpoint allows it. */
  uint8_t fp8_inputs;  /* For FP8 weights with a group of 0 or 128: to FP8, in the weight's groups. */
  uint8_t int8_inputs; /* For INT8 weights with a group of 0 and no zeros: to INT8, in whole rows. */
  /* In a BF16 program, even with `f32_values`: to BF16, for plain weights, and attention's scaled
   * queries and its softmax's results. Those products may take subnormal numbers for zero. */
  uint8_t bf16_inputs;
  /* If above 0, for all other INT4 and INT8 weights in a 16-bit program, experts' too: to INT8, in
   * groups of this many columns, or the weight's if those are smaller. */
  int32_t int8_input_group;
} OctavoDeviceInfo;

/* ---- Programs ----
 * A flat list of ops over values and weights, which ops name by index. Only row counts vary. */

typedef enum OctavoRows {
  OCTAVO_ROWS_TOKENS = 0, /* One row for each token of the step, span after span. */
  OCTAVO_ROWS_OUTPUTS = 1 /* One for each of the last `output_count` tokens of each span. */
} OctavoRows;

/* A value's bytes are reused no sooner than this many ops after its last reader, so that a back
 * end may fuse neighbouring ops and keep the planned offsets. */
#define OCTAVO_FUSION_WINDOW 3

/* A row-major matrix without padding, written by exactly one op. */
typedef struct OctavoValue {
  OctavoRows rows;
  OctavoDType dtype;
  int32_t width;
  uint64_t offset; /* In the arena; a multiple of 256. */
} OctavoValue;

/* How `read_weight` writes a row. A back end keeps a packed weight packed. Only the matrices of
 * linears and experts may be packed, and their columns are then a multiple of 32. */
typedef enum OctavoPacking {
  OCTAVO_PLAIN = 0, /* Its elements, in its dtype. */
  /* columns / 2 bytes of E2M1 numbers, the even column in the low half; then for each 32 columns a
   * byte e, which scales them by 2^(e - 127). Experts' matrices only. */
  OCTAVO_MXFP4 = 1,
  /* For the rest, an element is (number - zero) * scale. A row has its numbers; then a scale for
   * each group; then, if `has_zeros`, a byte for each group; then padding to a multiple of 4 bytes. */
  OCTAVO_INT4 = 2, /* 0 to 15, the even column in the low half. Zeros are 0 to 15, or else all 8. */
  OCTAVO_INT8 = 3, /* 0 to 255. Zeros are 0 to 255, or else all 128. */
  OCTAVO_FP8 = 4   /* E4M3, whose largest is 448. There are no zeros. */
} OctavoPacking;

typedef struct OctavoFormat {
  OctavoPacking packing;
  /* The columns that share a scale: 32, 64 or 128, the last group having what is left; or 0 for the
   * whole row. Scales may be negative or 0. FP8's are F32; the others have the program's dtype. */
  int32_t group;
  uint8_t has_zeros;
  /* If `input` is OCTAVO_PLAIN, a product may round each element to the program's dtype. If it is
   * OCTAVO_INT8 or OCTAVO_FP8, which the device must have asked for, the product first replaces each
   * x of its input by s * (x / s, clamped to [-L, L] and rounded to the nearest integer or E4M3).
   * L is 127 or 448. s is `input_scale` if that is above 0, which needs an `input_group` of 0; or
   * else the largest |x| / L in that row's group of `input_group` columns, 0 meaning all. */
  OctavoPacking input;
  int32_t input_group;
  float input_scale;
} OctavoFormat;

/* A constant matrix. A vector has one row. How it is stored is the back end's business. */
typedef struct OctavoWeight {
  const char* name;
  OctavoDType dtype; /* Of its elements if plain, or else of its scales. */
  int32_t rows;
  int32_t columns;
  OctavoFormat format;
} OctavoWeight;

/* Where things lie in a row that `read_weight` writes, in bytes. */
typedef struct OctavoRowLayout {
  int32_t groups; /* 0 in a plain row. */
  size_t scales_at, zeros_at, bytes;
} OctavoRowLayout;

static inline OctavoRowLayout octavo_row_layout(OctavoFormat format, OctavoDType dtype, int32_t columns) {
  const size_t count = (size_t)columns, element = dtype == OCTAVO_F32 ? 4 : 2;
  OctavoRowLayout row = {0, 0, 0, count * element};
  if (format.packing == OCTAVO_PLAIN) return row;
  const int is_mxfp4 = format.packing == OCTAVO_MXFP4;
  row.groups = is_mxfp4 ? columns / 32 : format.group == 0 ? 1 : (columns + format.group - 1) / format.group;
  row.scales_at = is_mxfp4 || format.packing == OCTAVO_INT4 ? count / 2 : count;
  row.zeros_at = row.scales_at + (size_t)row.groups * (is_mxfp4 ? 1 : element);
  row.bytes = is_mxfp4 ? row.zeros_at : (row.zeros_at + (format.has_zeros ? (size_t)row.groups : 0) + 3) / 4 * 4;
  return row;
}

/* out = table[token - first_token] * scale, or zeros if the table has no such row. The table may also be a linear's
 * weight, and on a device with an `int8_input_group` it may then be INT8. */
typedef struct OctavoEmbed {
  int32_t out, table;
  float scale;
  int32_t first_token;
} OctavoEmbed;

/* out = in, but for the rows that the step's insets give, which are rounded to out's dtype. Without `in`, they give
 * all. A program has one such op at most. */
typedef struct OctavoInput {
  int32_t in, out;
} OctavoInput;

/* out = in + table[position + offset]. */
typedef struct OctavoAddPositions {
  int32_t in, out, table, offset;
} OctavoAddPositions;

typedef enum OctavoNormKind { OCTAVO_NORM_RMS = 0, OCTAVO_NORM_LAYER = 1 } OctavoNormKind;

/* sum = in + residual, rounded to sum's dtype; out = normalise(sum) * (weight + weight_offset) + bias.
 * `residual` and `sum` are absent together, and then `in` is normalised. `bias` is optional. */
typedef struct OctavoNorm {
  int32_t in, residual, sum, out, weight, bias;
  OctavoNormKind kind;
  float epsilon, weight_offset;
} OctavoNorm;

/* out = in * transpose(weight) + bias, accumulated in F32. `bias` is optional. A linear that
 * writes logits may have a softcap c above 0, which turns each x into c * tanh(x / c). */
typedef struct OctavoLinear {
  int32_t in, out, weight, bias;
  float softcap;
} OctavoLinear;

#define OCTAVO_ADAPTED_PARTS 8

/* Adds low-rank products to a linear's output. `base` begins with `part_count` parts side by side, and part i is the
 * site numbered first_site + i. Where the bank of a row's slot has factors for a site, that part of the row becomes
 *   base + scale * (in * transpose(down)) * transpose(up),
 * accumulated in F32. `in`, and its product with `down`, may be rounded to the program's dtype. All else in `out` has
 * the bits of `base`. No two ops share a site. */
typedef struct OctavoAdapt {
  int32_t in, base, out;
  int32_t first_site, part_count;
  int32_t widths[OCTAVO_ADAPTED_PARTS];
} OctavoAdapt;

typedef enum OctavoActivationKind {
  OCTAVO_SILU = 0,
  OCTAVO_GELU = 1,
  OCTAVO_GELU_TANH = 2,
  OCTAVO_RELU = 3,
  OCTAVO_GELU_QUICK = 4 /* x * sigmoid(1.702 x) */
} OctavoActivationKind;

/* out = f(in); or, if gated, f(first half of in) * (second half of in). */
typedef struct OctavoActivation {
  int32_t in, out;
  OctavoActivationKind kind;
  uint8_t gated;
} OctavoActivation;

/* out = in * sigmoid(gate) + addend. A gate that is narrower than `in` gives its first column to
 * all. `addend` is optional. */
typedef struct OctavoGate {
  int32_t in, gate, addend, out;
} OctavoGate;

/* Column c of out is column order[c] of `in` and `more` side by side, or zero where that is -1.
 * `order` holds integers as F32. `more` is optional. */
typedef struct OctavoGather {
  int32_t in, more, out, order;
} OctavoGather;

/* A mixture of gated MLPs. There are `count` routed experts and then `shared` ones.
 *  1. scores = in * transpose(router) + router_bias, in F32: one for each expert.
 *  2. The `chosen` routed experts with the best scores take part, ties going to the lowest. Their
 *     shares are a softmax over the chosen if `renormalise`, or else over all routed experts. Each
 *     shared expert takes part with the share sigmoid(score).
 *  3. An expert computes (g, u) = in * transpose(up) + up_bias, and then h = silu(g) * u; or, with a
 *     `limit` above 0, g = min(g, limit), u = clamp(u, -limit, limit) and
 *     h = g * sigmoid(1.702 g) * (u + 1). Its result is h * transpose(down) + down_bias.
 *  4. out is the sum of share * result.
 * `up` and `down` stack the experts' matrices, and in `up` each expert has its rows for g and then
 * its rows for u. Their biases have a row for each expert. All three biases are optional. So is
 * `order`, which has a row for each expert: `up` then multiplies `in` as OctavoGather would order it. */
typedef struct OctavoExperts {
  int32_t in, out, router, router_bias, order, up, up_bias, down, down_bias;
  int32_t count, shared, chosen;
  float limit;
  uint8_t renormalise;
} OctavoExperts;

/* Gated DeltaNet. `in` holds side by side q and k (key_heads * key_dim each), v and z
 * (value_heads * value_dim each), b and a (value_heads each), and perhaps padding. Token by token:
 *  1. Each column x of q, k and v becomes silu(sum over t of convolution[t] * x[t - (taps - 1)]),
 *     where x[0] is this token's, x[-1] the last one's, and those before position 0 are zero.
 *     `convolution` has a row for each tap.
 *  2. Each head of q and k is multiplied by 1 / sqrt(its sum of squares + 1e-6), and q also by
 *     1 / sqrt(key_dim). Value head h uses key head h / (value_heads / key_heads).
 *  3. Each value head has an F32 state S, key_dim by value_dim, which is zero before position 0:
 *       S *= exp(-decay_rate * softplus(a + decay_bias))
 *       S += outer(k, sigmoid(b) * (v - k S))
 *  4. The head's part of out is rms_normalise(q S) * norm * silu(z).
 * `decay_rate` and `decay_bias` have an F32 for each value head.
 *
 * What all such ops carry from token to token is a slot's state. It fills `state_pages` pages, in a
 * layout of the back end's: the first entries of the page table numbered `cache_group_count`. The
 * next `state_pages` entries of that table are where a span's snapshot goes. */
typedef struct OctavoDeltaRule {
  int32_t in, out, convolution, decay_rate, decay_bias, norm;
  int32_t key_heads, key_dim, value_heads, value_dim;
  float norm_epsilon;
} OctavoDeltaRule;

/* Layers of a group share one page table. A page holds `page_size` tokens of each of them, and
 * any page can serve any group. An FP8 cache keeps a key x as x / key_scale, clamped to [-448, 448]
 * and rounded to the nearest E4M3, and a value likewise. Queries are never rounded to FP8. Several layers may take
 * turns in one place, if all spans begin at position 0. */
typedef struct OctavoCacheLayer {
  int32_t group, layer;
  float key_scale, value_scale; /* Above 0. A plain cache ignores them. */
} OctavoCacheLayer;

/* `in` holds the query, key and value heads side by side. Each query and key head is
 * RMS-normalised if there are norm weights, to which `norm_offset` is added, and then rotated if
 * there are frequencies: with n of them, the pair (x[i], x[i + n]) turns by the F32 product
 * position * frequencies[i], its cosine and sine multiplied by `rope_scale`. Queries go to `out`,
 * keys and values to the cache. */
typedef struct OctavoRopeStore {
  int32_t in, out, query_norm, key_norm, frequencies;
  int32_t heads;
  OctavoCacheLayer cache;
  float norm_epsilon, rope_scale, norm_offset;
} OctavoRopeStore;

#define OCTAVO_SPARSE_TILE 128
#define OCTAVO_SPARSE_KEYS 16
#define OCTAVO_SPARSE_PROBES 64
#define OCTAVO_KEPT_COLUMNS 30
#define OCTAVO_KEPT_DIAGONALS 100
#define OCTAVO_POOLED_KEYS 64

typedef enum OctavoPatternKind {
  OCTAVO_A_SHAPE = 0,        /* The first `columns` columns, and the first `diagonals` diagonals: at least 1. */
  OCTAVO_VERTICAL_SLASH = 1, /* So many of each, counting those that are always kept, and of the rest the best. */
  OCTAVO_BLOCK_SPARSE = 2,   /* For each tile, the best `blocks` of the pooled blocks before it. */
  /* Of columns, and likewise of diagonals, all but the weakest ones that together hold no more than 1 - `share` of the
   * probes' weight. But no more columns than OCTAVO_VERTICAL_SLASH would keep. */
  OCTAVO_BY_MASS = 3
} OctavoPatternKind;

/* Which keys a head sees in a sparse span. Its queries form tiles of SPARSE_TILE, and all keys form blocks of
 * SPARSE_KEYS, both from position 0. A query sees the keys up to itself that are in its own tile, in a kept column, or
 * in a kept block. Diagonal d keeps for each tile the blocks that have a position d before one of the tile's 128.
 *
 * Columns and diagonals are scored by the sum of their weights in the dense softmax, without sinks, of the span's last
 * SPARSE_PROBES queries. The first KEPT_COLUMNS and KEPT_DIAGONALS are always kept, and their weights count toward no
 * score. A pooled block has POOLED_KEYS, and is scored by the product of their mean with that of the tile's queries.
 * Scores may be rough: each weight may be off by 2^-25, and those that tie at a cut may all be left out. */
typedef struct OctavoPattern {
  OctavoPatternKind kind;
  int32_t columns, diagonals, blocks;
  float share;
} OctavoPattern;

/* softmax(scale * q . k) v over the cache, within the group's window, and causal but for OctavoInsets. Head h reads
 * KV head h / (heads / kv_heads). A softcap c above 0 turns each scaled score x into c * tanh(x / c).
 * `sinks` is optional: for each head an F32 score that joins the softmax, with a value of zero.
 * `patterns` is NULL, as it must be with a window, or has one for each head. They hold in sparse spans. */
typedef struct OctavoAttention {
  int32_t in, out;
  int32_t heads;
  OctavoCacheLayer cache;
  float scale, softcap;
  int32_t sinks;
  const OctavoPattern* patterns;
} OctavoAttention;

/* Copies the output rows out of the token rows. */
typedef struct OctavoSelect {
  int32_t in, out;
} OctavoSelect;

/* Output row r is made of the `count` token rows from r * count on: their F32 mean, or else all of them side by side.
 * Each span then has `count` tokens for each of its outputs. */
typedef struct OctavoMerge {
  int32_t in, out;
  int32_t count;
  uint8_t averages;
} OctavoMerge;

/* A value that moves between ranks; see OctavoPeers. All of them have the same rows in a step.
 *  - SUM: out is the F32 sum of the `in` of this stage's ranks, added in their order.
 *  - JOIN: out has their `in` side by side, as far as its width reaches. Both are logits.
 *  - SEND, which has no `out`, gives `in` to the next RECEIVE, which has no `in`, of the same rank
 *    of the next stage. */
typedef struct OctavoTransfer {
  int32_t in, out;
} OctavoTransfer;

typedef enum OctavoOpKind {
  OCTAVO_OP_EMBED = 0,
  OCTAVO_OP_ADD_POSITIONS = 1,
  OCTAVO_OP_NORM = 2,
  OCTAVO_OP_LINEAR = 3,
  OCTAVO_OP_ACTIVATION = 4,
  OCTAVO_OP_ROPE_STORE = 5,
  OCTAVO_OP_ATTENTION = 6,
  OCTAVO_OP_SELECT = 7,
  OCTAVO_OP_GATE = 8,
  OCTAVO_OP_EXPERTS = 9,
  OCTAVO_OP_DELTA_RULE = 10,
  OCTAVO_OP_GATHER = 11,
  OCTAVO_OP_SUM = 12,
  OCTAVO_OP_JOIN = 13,
  OCTAVO_OP_SEND = 14,
  OCTAVO_OP_RECEIVE = 15,
  OCTAVO_OP_INPUT = 16,
  OCTAVO_OP_MERGE = 17,
  OCTAVO_OP_ADAPT = 18
} OctavoOpKind;

typedef struct OctavoOp {
  size_t size;
  OctavoOpKind kind;
  union {
    OctavoEmbed embed;
    OctavoAddPositions add_positions;
    OctavoNorm norm;
    OctavoLinear linear;
    OctavoActivation activation;
    OctavoRopeStore rope_store;
    OctavoAttention attention;
    OctavoSelect select;
    OctavoGate gate;
    OctavoExperts experts;
    OctavoDeltaRule delta_rule;
    OctavoGather gather;
    OctavoTransfer transfer;
    OctavoInput input;
    OctavoMerge merge;
    OctavoAdapt adapt;
  };
} OctavoOp;

/* The keys and values of one group of layers. With a window W above 0, a token sees only itself and
 * the W - 1 before it; table entries for pages that lie wholly before what a span sees mean nothing. */
typedef struct OctavoCacheGroup {
  int32_t layers, kv_heads, head_dim, window;
} OctavoCacheGroup;

/* What no step exceeds. */
typedef struct OctavoLimits {
  int32_t slots;     /* Sequences on the device at once. */
  int32_t tokens;    /* Token rows in a step. */
  int32_t outputs;   /* Output rows in a step. */
  int32_t positions; /* Tokens in a sequence. */
  int32_t page_size; /* Tokens in a page. */
  int32_t top_logprobs;
  int32_t banks;        /* Adapters on the device at once. */
  int32_t adapter_rank; /* Of any of their factors. */
} OctavoLimits;

/* A model may be cut into stages of layers, and each stage shared among ranks. Each has a process, a
 * device and a program of its own, and all get the same steps, though a stage may be at a later one
 * than the next. In a pipeline no step has a token of OCTAVO_NONE.
 *
 * The functions move host memory, for values or to set up a faster way. They may be called from
 * `load` until `unload`, one at a time. They block, and cannot fail: a lost rank ends all processes. */
typedef struct OctavoPeers {
  size_t size;
  int32_t rank, ranks; /* Within the stage. */
  int32_t stage, stages;
  void* context;
  /* Each of the stage's ranks fills the first `bytes` of its outbox, which is aligned to 64 bytes, and
   * calls `exchange`. parts[r] then shows rank r's, until the next `exchange`. Each one has a new outbox. */
  size_t outbox_bytes;
  void* (*outbox)(void* context);
  void (*exchange)(void* context, size_t bytes, const void** parts);
  /* To the next stage and from the one before, with equal sizes. `send` may wait for its `receive`. */
  void (*send)(void* context, const void* data, size_t bytes);
  void (*receive)(void* context, void* data, size_t bytes);
} OctavoPeers;

typedef struct OctavoProgram {
  size_t size;
  OctavoDType dtype;           /* Of all weights but those that are said to be F32. */
  OctavoPacking cache_packing; /* Of keys and values: OCTAVO_PLAIN, in the dtype, or OCTAVO_FP8. */
  OctavoLimits limits;
  int32_t op_count, value_count, weight_count, cache_group_count;
  const OctavoOp* const* ops;
  const OctavoValue* values;
  const OctavoWeight* weights;
  const OctavoCacheGroup* cache_groups; /* In a pipeline, some may have a layer that no op uses. */
  uint64_t arena_bytes;
  /* The value that `sample` reads: output rows, written by a linear or a JOIN. Logits alone are always
   * F32; the other values have the program's dtype, or F32 if the device asks for `f32_values`. All
   * stages but the last have OCTAVO_NONE, as an encoder has, and get no queries whatever their spans' outputs. */
  int32_t logits;
  /* Writes rows of a weight to host memory, as its format says. It cannot fail, and many
   * threads may call it at once during `load`. */
  void (*read_weight)(void* reader, int32_t weight, int32_t first_row, int32_t row_count, void* out);
  void* reader;
  const OctavoPeers* peers; /* NULL for a lone rank. In `measure` it may lack its functions. */
} OctavoProgram;

/* The memory that a program needs. */
typedef struct OctavoFootprint {
  size_t size;
  uint64_t weight_bytes;
  uint64_t workspace_bytes; /* About all else that `load` and steps take, the arena included. */
  uint64_t page_bytes;
  int32_t state_pages; /* See OctavoDeltaRule; 0 without one. */
} OctavoFootprint;

/* ---- Steps ----
 * A running sequence has a slot on the device: its length, its page tables, its sampling settings
 * and counts, and the last token drawn for it. */

typedef struct OctavoBias {
  int32_t token;
  float bias;
} OctavoBias;

/* How a slot draws the token at position p from the logits x of position p - 1, in this order:
 *  1. x += bias; while p < suppress_until, x = -inf for the suppressed tokens; x = -inf for those
 *     that the row's mask leaves out.
 *  2. For tokens in the prompt or drawn so far, x is divided by repetition_penalty if positive,
 *     and multiplied otherwise. For a token drawn c > 0 times,
 *     x -= frequency_penalty * c + presence_penalty.
 *  3. At temperature 0 the largest x wins. Otherwise x /= temperature, and tokens are ranked by x.
 *  4. min_p keeps those with exp(x - max x) >= min_p; of these, top_k keeps the first k; of these,
 *     top_p keeps the fewest first ones that hold top_p of what probability is left.
 *  5. The largest x - log(-log1p(-u)) wins, with u = min((bits + 0.5) / 2^32, 1 - 2^-24), where
 *     bits = mix(mix(noise_key + p * G) + token * G) >> 32 in 64-bit arithmetic, G is
 *     0x9E3779B97F4A7C15, and mix is SplitMix64's output function.
 * Ties go to the lowest id everywhere. A NaN counts as -inf, and the result is always a token. */
typedef struct OctavoSampling {
  float temperature;
  float min_p;   /* 0 keeps all. */
  int32_t top_k; /* 0 keeps all. */
  float top_p;   /* 1 keeps all. */
  float repetition_penalty, frequency_penalty, presence_penalty;
  int32_t suppress_until;
  uint64_t noise_key;
} OctavoSampling;

/* Gives a slot to a sequence, forgetting whatever the slot held. */
typedef struct OctavoAdmission {
  int32_t slot;
  int32_t length; /* Tokens that are in its pages already. */
  OctavoSampling sampling;
  int32_t bias_count, suppressed_count; /* Each list names a token once at most. */
  const OctavoBias* biases;
  const int32_t* suppressed;
  /* For the penalties, and empty without them: the prompt, and then the tokens drawn so far. */
  int32_t history_count, prompt_count;
  const int32_t* history;
  int32_t bank; /* Of its adapter, or OCTAVO_NONE. A program without OctavoAdapt ignores it. */
} OctavoAdmission;

/* An adapter's matrices for one site of an OctavoAdapt, in the program's dtype. `down` has `rank` rows, as wide as the
 * op's `in`. `up` has a row for each of the part's columns, `rank` wide. */
typedef struct OctavoFactors {
  int32_t site, rank;
  float scale;
  const void* down;
  const void* up;
} OctavoFactors;

/* Puts an adapter in a bank, in place of all that the bank held, once earlier steps are done. It names only sites of
 * this program, in order. Which bank has an adapter does not change any bits. */
typedef struct OctavoBankUpdate {
  int32_t bank, factor_count;
  const OctavoFactors* factors;
} OctavoBankUpdate;

/* Positions from index * page_size of the slot's sequence now live in `page`. A new page holds
 * anything, NaNs included. */
typedef struct OctavoPageUpdate {
  int32_t slot, group, index, page;
} OctavoPageUpdate;

/* Copies take effect kind by kind, in this order, once earlier steps are done. The first three
 * kinds come before the step's spans. The others may run beside the spans, which touch none of their
 * pages, and are done before the next step begins. Within a kind, a page that is written is named
 * once only. */
typedef enum OctavoCopyKind {
  OCTAVO_SAVE = 0,  /* From a page to a host page. */
  OCTAVO_LOAD = 1,  /* From a host page to a page. */
  OCTAVO_CLONE = 2, /* From a page to a page. */
  OCTAVO_SAVE_BESIDE = 3,
  OCTAVO_LOAD_BESIDE = 4
} OctavoCopyKind;

typedef struct OctavoCopy {
  OctavoCopyKind kind;
  int32_t from, to;
} OctavoCopy;

/* Appends tokens to a slot's sequence. A slot has at most one span in a step. */
typedef struct OctavoSpan {
  int32_t slot;
  int32_t token_count;  /* At least 1. */
  int32_t output_count; /* How many of its last tokens need logits. */
  int32_t length;       /* Of the sequence after the span, which so begins at position length - token_count. */
  /* If above 0, the state as it is after this many of the span's tokens is written as a snapshot:
   * pages that, once cloned into a slot's state, let that slot go on from there. */
  int32_t snapshot_after;
  /* Attention follows its patterns, and so the rule holds only for this span as a whole. It begins at a multiple of
   * OCTAVO_SPARSE_TILE, and has at least that many tokens. */
  uint8_t is_sparse;
  /* The slot's length first shrinks by this many tokens, whose keys and values the span may overwrite. Its sampling
   * counts stay as they are. A recurrent state must have been restored from a snapshot at the new length, unless
   * that is 0. */
  int32_t rewind;
  /* So many of its last tokens are guesses at what will be drawn, and its last guesses + 1 rows all draw. A guess holds
   * if those before it do and the row before it drew it. The first of those rows, and each whose guess holds, draws as
   * it would have in a step of its own. The others give any token, and leave no trace in the sampling state. */
  int32_t guesses;
} OctavoSpan;

/* Some token rows of one span, which is not sparse, that come from an image. If `is_mutual`, each of them also attends
 * to those after it, and so the rule holds only for them as a whole. */
typedef struct OctavoInset {
  int32_t first_row, row_count;
  uint8_t is_mutual;
  const float* values; /* Their rows for the program's OctavoInput, if it has one. */
} OctavoInset;

/* Applied in the order of its fields, but that banks are updated first. A span may read pages that another span of the
 * same step writes, if that one has several tokens: so a step of one-token spans may store and attend at once. */
typedef struct OctavoStep {
  size_t size;
  int32_t admission_count, page_update_count, copy_count, span_count, token_count;
  const OctavoAdmission* admissions;
  const OctavoPageUpdate* page_updates; /* No entry of a table is named twice. */
  const OctavoCopy* copies;             /* Sorted by kind. */
  const OctavoSpan* spans;              /* At least one. */
  const int32_t* tokens;                /* OCTAVO_NONE, anywhere in a span, is the last token drawn for its slot. */
  int32_t inset_count, bank_update_count;
  const OctavoInset* insets; /* In the order of their rows. */
  const OctavoBankUpdate* bank_updates;
} OctavoStep;

/* What to do with one output row. Only a span's last row may draw, unless it has guesses. */
typedef struct OctavoQuery {
  int32_t token;        /* The token to score, or OCTAVO_NONE to draw one. */
  int32_t top_logprobs; /* How many of the likeliest tokens to list; OCTAVO_NONE for no logprobs. */
} OctavoQuery;

typedef struct OctavoQueries {
  size_t size;
  int32_t count; /* The step's output rows; may be 0. */
  const OctavoQuery* rows;
  /* NULL, or for each row NULL or the tokens that it may draw: token t is bit t % 32 of word t / 32. */
  const uint32_t* const* masks;
} OctavoQueries;

/* Logprobs are the log-softmax of the raw logits, before any of OctavoSampling. */
typedef struct OctavoLogprob {
  int32_t token;
  float logprob;
} OctavoLogprob;

typedef struct OctavoAnswer {
  int32_t token; /* As drawn or given. The other fields are set if logprobs were asked for. */
  float logprob;
  int32_t rank; /* 1 + how many tokens have a larger logit, or an equal one and a lower id. */
} OctavoAnswer;

/* Host memory of the back end's, valid until the next call on the model. */
typedef struct OctavoAnswers {
  size_t size;
  int32_t count;
  const OctavoAnswer* rows;
  const OctavoLogprob* top; /* Row r's list, best first, starts at r * limits.top_logprobs. */
  /* Over all sparse spans so far, for each tile of each head with a pattern: the keys that its last query saw, and
   * those that it would have seen without. */
  uint64_t kept_keys, causal_keys;
} OctavoAnswers;

/* ---- The table ---- */

typedef struct OctavoDevice OctavoDevice;
typedef struct OctavoModel OctavoModel;

/* Every version of the interface keeps `octavo_backend` and these first two fields as they are, and the core reads
 * nothing more of a table whose version is not its own. No function may be NULL. */
typedef struct OctavoBackend {
  size_t size;
  int32_t version; /* OCTAVO_BACKEND_VERSION */

  OctavoStatus (*open)(const OctavoDeviceOptions* options, OctavoDevice** device, OctavoError* error);
  OctavoStatus (*describe)(OctavoDevice* device, OctavoDeviceInfo* info, OctavoError* error);
  void (*close)(OctavoDevice* device);

  /* Reads no weight and takes no memory. What the device cannot run, it names with OCTAVO_UNSUPPORTED. */
  OctavoStatus (*measure)(OctavoDevice* device, const OctavoProgram* program, OctavoFootprint* footprint,
                          OctavoError* error);
  /* Takes the weights, and the memory that steps will need but for the cache, as far as that can be known before
   * them. It refuses what `measure` does, before reading any weight. */
  OctavoStatus (*load)(OctavoDevice* device, const OctavoProgram* program, OctavoModel** model, OctavoError* error);
  /* Called once, before the first step. Pages are numbered from 0, and so are host pages. */
  OctavoStatus (*allocate_cache)(OctavoModel* model, int32_t pages, int32_t host_pages, OctavoError* error);
  /* Steps may still be in flight. */
  void (*unload)(OctavoModel* model);

  /* A step is one `forward` and then one `sample`, neither of which should wait for the device. Steps
   * run in order. `wait` blocks until the oldest step in flight is done, and retires it; it may
   * come between a later step's two calls, whose masks depend on its answers. */
  OctavoStatus (*forward)(OctavoModel* model, const OctavoStep* step, OctavoError* error);
  OctavoStatus (*sample)(OctavoModel* model, const OctavoQueries* queries, OctavoError* error);
  OctavoStatus (*wait)(OctavoModel* model, OctavoAnswers* answers, OctavoError* error);

  /* For encoders, searches and tests, with no step in flight: the first rows of a value as the last step left them,
   * converted to F32. The value must be one that no op reads, and whose bytes are not reused. */
  OctavoStatus (*read_value)(OctavoModel* model, int32_t value, int32_t row_count, float* out, OctavoError* error);
} OctavoBackend;

__attribute__((visibility("default"))) const OctavoBackend* octavo_backend(void);

#ifdef __cplusplus
}
#endif

#endif
