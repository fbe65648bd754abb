// Checks a problem against the instances, and chooses one by the table.
//
// An instance whose D has the other layout computes the transpose: D' = B' A'.

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernel.h"

#define INSTANCE(name, ...) extern const ricci::Kernel name##_kernel;
#include "instances.inc"
#undef INSTANCE

namespace {

using Problem = ricci_cutlass_problem;
using Given = ricci_cutlass_matrix;

enum Layout { ROW, COLUMN };
constexpr int64_t MOST_TILES = 65535;  // along a dimension of a grid
constexpr double OTHER_KIND = 16;      // as far as so many doublings of a size

struct Operand {
  int type;
  Layout layout;
  int alignment;  // elements
};

struct Instance {
  const char* name;
  const ricci::Kernel* kernel;
  Operand a, b, c, d;
  int scaling;
  bool has_bias, needs_c, is_fast;
  int vector_alignment;  // bytes, of the bias and of row-wise scales; 0 is that of an element
  int least_tile;
};

const std::vector<Instance> INSTANCES = {
#define INSTANCE(name, ...) {#name, &name##_kernel, __VA_ARGS__},
#include "instances.inc"
#undef INSTANCE
};

int number_of(const char* name) {
  for (size_t i = 0; i < INSTANCES.size(); ++i)
    if (!std::strcmp(INSTANCES[i].name, name)) return int(i);
  return -1;
}

struct Entry {
  int instance, swizzle;
  int64_t m, n, k;  // with a row-major D
  bool has_c, has_bias, is_fast;
};

#define BEST(name, ...) {number_of(name), __VA_ARGS__},
#define WRONG(name)
const std::vector<Entry> TABLE = {
#include "table.inc"
};
#undef BEST
#undef WRONG

#define BEST(name, ...)
#define WRONG(name) number_of(name),
const std::vector<int> FOUND_WRONG = {
#include "table.inc"
};

int bytes_of(int type) {
  if (type == RICCI_CUTLASS_FLOAT32 || type == RICCI_CUTLASS_INT32) return 4;
  return type == RICCI_CUTLASS_FLOAT16 || type == RICCI_CUTLASS_BFLOAT16 ? 2 : 1;
}

bool is_aligned(const void* address, int bytes) { return reinterpret_cast<uintptr_t>(address) % bytes == 0; }

bool is_empty(const Problem& p) { return !p.m || !p.n; }

bool has_c(const Problem& p) { return p.beta != 0; }

Problem transposed(Problem p) {
  std::swap(p.m, p.n);
  std::swap(p.a, p.b);
  std::swap(p.scale_a, p.scale_b);
  for (Given* matrix : {&p.a, &p.b, &p.c, &p.d}) std::swap(matrix->row_stride, matrix->column_stride);
  return p;
}

int place(const Given& given, int64_t rows, int64_t columns, const Operand& wanted, ricci::Matrix& placed) {
  const bool is_row = wanted.layout == ROW;
  const int64_t lines = is_row ? rows : columns, length = is_row ? columns : rows;
  const int64_t step = is_row ? given.column_stride : given.row_stride;
  const int64_t pitch = lines <= 1 ? length : is_row ? given.row_stride : given.column_stride;
  if ((step != 1 && length > 1) || pitch < length) return RICCI_CUTLASS_OTHER_LAYOUTS;
  placed = {given.data, pitch};
  const bool fits = length % wanted.alignment == 0 && pitch % wanted.alignment == 0 &&
                    is_aligned(given.data, wanted.alignment * bytes_of(wanted.type));
  return fits ? RICCI_CUTLASS_OK : RICCI_CUTLASS_MISALIGNED;
}

bool is_whole(float number) { return std::fabs(number) < 2e9f && number == std::floor(number); }

bool has_epilogue(const Instance& instance, const Problem& p) {
  if (instance.d.type == RICCI_CUTLASS_INT32 && !(is_whole(p.alpha) && is_whole(p.beta))) return false;
  const bool takes_c = has_c(p) ? instance.c.type == p.c.type : !instance.needs_c;
  return takes_c && instance.scaling == p.scaling && (instance.has_bias || !p.bias);
}

bool has_aligned_vectors(const Instance& instance, const Problem& p) {
  const int bias = bytes_of(p.d.type) == 2 ? 2 : 4;
  const int scales = std::max(4, p.scaling == RICCI_CUTLASS_SCALING_ROW ? instance.vector_alignment : 0);
  return is_aligned(p.bias, std::max(bias, instance.vector_alignment)) &&
         (!p.scaling || (is_aligned(p.scale_a, scales) && is_aligned(p.scale_b, scales)));
}

int check_as_it_lies(const Instance& instance, const Problem& p, ricci::Call& call) {
  if (instance.a.type != p.a.type || instance.b.type != p.b.type || instance.d.type != p.d.type)
    return RICCI_CUTLASS_OTHER_TYPES;
  if (!has_epilogue(instance, p)) return RICCI_CUTLASS_OTHER_EPILOGUE;
  if (is_empty(p)) return RICCI_CUTLASS_OK;
  call = {int(p.m), int(p.n), int(p.k), {}, {}, {}, {}, p.alpha, p.beta, p.scale_a, p.scale_b, p.bias, 1};
  const int placed[] = {
      place(p.a, p.m, p.k, instance.a, call.a),
      place(p.b, p.k, p.n, instance.b, call.b),
      place(p.d, p.m, p.n, instance.d, call.d),
      // A kernel that does not read its C still wants a description of one.
      instance.c.type ? place(has_c(p) ? p.c : p.d, p.m, p.n, instance.c, call.c) : RICCI_CUTLASS_OK,
  };
  const auto any = [&](int status) { return std::count(placed, placed + 4, status) > 0; };
  if (any(RICCI_CUTLASS_OTHER_LAYOUTS)) return RICCI_CUTLASS_OTHER_LAYOUTS;
  if (instance.is_fast && !p.fast_accumulation) return RICCI_CUTLASS_LESS_EXACT;
  if (p.k < 1 || p.k > INT_MAX || std::max(p.m, p.n) > MOST_TILES * instance.least_tile)
    return RICCI_CUTLASS_BAD_SIZE;
  return any(RICCI_CUTLASS_MISALIGNED) || !has_aligned_vectors(instance, p) ? RICCI_CUTLASS_MISALIGNED
                                                                            : RICCI_CUTLASS_OK;
}

bool is_well_formed(const Problem* p) {
  if (!p || p->m < 0 || p->n < 0 || p->k < 0) return false;
  if (is_empty(*p) || !p->k) return true;
  return p->a.data && p->b.data && p->d.data && (!has_c(*p) || (p->c.data && p->c.type)) &&
         (!p->scaling || (p->scale_a && p->scale_b));
}

int prepare(const Problem* p, const ricci_cutlass_choice* choice, ricci::Call& call) {
  const int swizzle = choice ? choice->swizzle : 0;
  if (!is_well_formed(p) || swizzle < 1 || swizzle > 8 || swizzle & (swizzle - 1) ||
      !ricci_cutlass_name(choice->instance))
    return RICCI_CUTLASS_BAD_ARGUMENT;
  const Instance& instance = INSTANCES[choice->instance];
  int closest = RICCI_CUTLASS_OK;
  for (const bool transposes : {false, true}) {
    const bool turns_the_bias = p->bias && transposes != (instance.d.layout == COLUMN);
    int status = check_as_it_lies(instance, transposes ? transposed(*p) : *p, call);
    if (turns_the_bias && (!status || status > RICCI_CUTLASS_OTHER_LAYOUTS)) status = RICCI_CUTLASS_OTHER_LAYOUTS;
    call.swizzle = swizzle;
    if (!status) return is_empty(*p) || instance.kernel->accepts(call) ? status : RICCI_CUTLASS_REFUSED;
    closest = std::max(closest, status);
  }
  return closest;
}

bool is_round(int64_t n, int64_t k) { return n % 16 == 0 && k % 16 == 0; }

// The winner at an odd size may be a slow kernel, which won for being the only one to take it.
double distance(const Entry& entry, Problem p) {
  if (p.d.column_stride != 1) p = transposed(p);
  const auto apart = [](int64_t a, int64_t b) { return std::fabs(std::log2((a + 1.0) / (b + 1.0))); };
  const int differences = (entry.has_c != has_c(p)) + (entry.has_bias != bool(p.bias)) +
                          (entry.is_fast != bool(p.fast_accumulation)) +
                          (is_round(entry.n, entry.k) != is_round(p.n, p.k));
  return apart(entry.m, p.m) + apart(entry.n, p.n) + apart(entry.k, p.k) + OTHER_KIND * differences;
}

std::vector<ricci_cutlass_choice> by_preference(const Problem& p) {
  std::vector<std::pair<double, ricci_cutlass_choice>> ranked;
  for (const Entry& entry : TABLE)
    if (entry.instance >= 0) ranked.push_back({distance(entry, p), {entry.instance, entry.swizzle, 0}});
  for (size_t i = 0; i < INSTANCES.size(); ++i)  // after the table, and wide loads first
    ranked.push_back({1e6 - INSTANCES[i].a.alignment, {int(i), 1, 0}});
  std::stable_sort(ranked.begin(), ranked.end(), [](auto& a, auto& b) { return a.first < b.first; });
  std::vector<ricci_cutlass_choice> choices;
  for (const auto& pair : ranked) choices.push_back(pair.second);
  return choices;
}

}  // namespace

int ricci_cutlass_version(void) { return RICCI_CUTLASS_VERSION; }

int ricci_cutlass_count(void) { return int(INSTANCES.size()); }

const char* ricci_cutlass_name(int instance) {
  return instance >= 0 && instance < ricci_cutlass_count() ? INSTANCES[instance].name : nullptr;
}

const char* ricci_cutlass_message(int status) {
  static const char* const messages[] = {
      "no error",
      "a pointer is null, a size is negative, or there is no such instance or swizzle",
      "the types differ",
      "the scaling, the bias or C differs, or alpha or beta is no whole number for a result of int32",
      "the layouts differ",
      "it accumulates fast, which the call does not allow",
      "K is 0 or above 2^31 - 1, or M or N is above 65,535 tiles",
      "an address, a stride or a contiguous size is not a multiple of its alignment",
      "CUTLASS's own checks refuse it",
      "this device cannot run it",
      "profiling found its results wrong",
      "CUDA refused the launch",
  };
  return status >= 0 && status <= RICCI_CUTLASS_LAUNCH_FAILED ? messages[status] : "no such status";
}

int ricci_cutlass_check(const Problem* problem, ricci_cutlass_choice* choice) {
  ricci::Call call;
  if (const int status = prepare(problem, choice, call)) return status;
  const ricci::Kernel& kernel = *INSTANCES[choice->instance].kernel;
  if (!kernel.fits_device()) return RICCI_CUTLASS_OTHER_DEVICE;
  choice->workspace_bytes = is_empty(*problem) ? 0 : kernel.workspace_bytes(call);
  return RICCI_CUTLASS_OK;
}

int ricci_cutlass_choose(const Problem* problem, ricci_cutlass_choice* choice) {
  if (!is_well_formed(problem) || !choice) return RICCI_CUTLASS_BAD_ARGUMENT;
  int closest = RICCI_CUTLASS_OTHER_TYPES;
  for (ricci_cutlass_choice candidate : by_preference(*problem)) {
    int status = ricci_cutlass_check(problem, &candidate);
    if (!status && std::count(FOUND_WRONG.begin(), FOUND_WRONG.end(), candidate.instance))
      status = RICCI_CUTLASS_FOUND_WRONG;
    if (!status) return *choice = candidate, status;
    closest = std::max(closest, status);
  }
  return closest;
}

int ricci_cutlass_run(const Problem* problem, const ricci_cutlass_choice* choice, void* workspace, void* stream) {
  ricci::Call call;
  if (const int status = prepare(problem, choice, call)) return status;
  if (is_empty(*problem)) return RICCI_CUTLASS_OK;
  const ricci::Kernel& kernel = *INSTANCES[choice->instance].kernel;
  const size_t needed = kernel.workspace_bytes(call);
  if (needed && (!workspace || needed > choice->workspace_bytes)) return RICCI_CUTLASS_BAD_ARGUMENT;
  return kernel.run(call, workspace, stream) ? RICCI_CUTLASS_OK : RICCI_CUTLASS_LAUNCH_FAILED;
}
