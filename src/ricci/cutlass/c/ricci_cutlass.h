/* A set of CUTLASS kernels for  D = alpha * scale_a * scale_b * (A B) + bias + beta * C.

   Every function may be called from any thread. They use the calling thread's current CUDA device. */

#ifndef RICCI_CUTLASS_H
#define RICCI_CUTLASS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RICCI_CUTLASS_VERSION 1

#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

typedef enum {
  RICCI_CUTLASS_NONE,
  RICCI_CUTLASS_FLOAT32,
  RICCI_CUTLASS_FLOAT16,
  RICCI_CUTLASS_BFLOAT16,
  RICCI_CUTLASS_FLOAT8_E4M3FN,
  RICCI_CUTLASS_FLOAT8_E5M2,
  RICCI_CUTLASS_INT8,
  RICCI_CUTLASS_INT32,
} ricci_cutlass_type;

typedef enum {
  RICCI_CUTLASS_SCALING_NONE,
  RICCI_CUTLASS_SCALING_TENSOR, /* one scale for A, and one for B */
  RICCI_CUTLASS_SCALING_ROW,    /* one for each row of A, and one for each column of B */
} ricci_cutlass_scaling;

/* Why an instance cannot take a problem, in the order of the checks. */
typedef enum {
  RICCI_CUTLASS_OK,
  RICCI_CUTLASS_BAD_ARGUMENT,
  RICCI_CUTLASS_OTHER_TYPES,
  RICCI_CUTLASS_OTHER_EPILOGUE,
  RICCI_CUTLASS_OTHER_LAYOUTS,
  RICCI_CUTLASS_LESS_EXACT,
  RICCI_CUTLASS_BAD_SIZE,
  RICCI_CUTLASS_MISALIGNED,
  RICCI_CUTLASS_REFUSED,
  RICCI_CUTLASS_OTHER_DEVICE,
  RICCI_CUTLASS_FOUND_WRONG,
  RICCI_CUTLASS_LAUNCH_FAILED,
} ricci_cutlass_status;

typedef struct {
  void* data;                        /* in the device's memory */
  int type;                          /* a ricci_cutlass_type */
  int64_t row_stride, column_stride; /* in elements; one of them is 1 */
} ricci_cutlass_matrix;

typedef struct {
  int64_t m, n, k;
  ricci_cutlass_matrix a, b, c, d; /* m x k, k x n, m x n and m x n. C is not read if beta is 0 */
  float alpha, beta;
  int scaling;                    /* a ricci_cutlass_scaling */
  int fast_accumulation;          /* whether sums may keep fewer digits than float32's */
  const float *scale_a, *scale_b; /* in the device's memory */
  const void* bias; /* NULL, or one for each column of a row-major D: of its type, or float32 if that has 8 bits */
} ricci_cutlass_problem;

typedef struct {
  int instance;
  int swizzle; /* 1, 2, 4 or 8: the width, in tiles, of the bands in which Hopper's blocks go through D */
  size_t workspace_bytes;
} ricci_cutlass_choice;

int ricci_cutlass_version(void);
int ricci_cutlass_count(void);
const char* ricci_cutlass_name(int instance); /* NULL if there is none of this number */
const char* ricci_cutlass_message(int status);

/* The table's entry for the nearest shape, among those that can take the problem; else any instance that can.
   If none can, the status is that of the instance which came closest. */
int ricci_cutlass_choose(const ricci_cutlass_problem* problem, ricci_cutlass_choice* choice);

/* For an instance and a swizzle of your own choice. It sets `workspace_bytes`. */
int ricci_cutlass_check(const ricci_cutlass_problem* problem, ricci_cutlass_choice* choice);

/* Does not wait. A choice serves any problem that differs only in its addresses, if they are as well aligned.
   `workspace` is device memory on a multiple of 256 bytes, and `stream` a cudaStream_t. */
int ricci_cutlass_run(const ricci_cutlass_problem* problem, const ricci_cutlass_choice* choice, void* workspace,
                      void* stream);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
