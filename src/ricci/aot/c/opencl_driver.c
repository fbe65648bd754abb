/* An OpenCL 1.2 driver, and its devices. What is needed of its header is declared here. */

enum {
  CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
  CL_OUT_OF_HOST_MEMORY = -6,
  CL_INVALID_BUFFER_SIZE = -61,
  CL_DEVICE_TYPE_GPU = 1 << 2,
  CL_DEVICE_TYPE_CPU_OR_ACCELERATOR = 1 << 1 | 1 << 3,
  CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
  CL_DEVICE_ADDRESS_BITS = 0x100D,
  CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
  CL_DEVICE_MEM_BASE_ADDR_ALIGN = 0x1019,
  CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
  CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
  CL_DEVICE_EXTENSIONS = 0x1030,
  CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,
  CL_MEM_READ_WRITE = 1,
  CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED = 1 << 1,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
  CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
  MOST_LISTED = 64, /* platforms, or devices of one */
};

/* Handles are void*. */
#define OPENCL_FUNCTIONS(X)                                                                           \
  X(int, clGetPlatformIDs, unsigned, void**, unsigned*)                                               \
  X(int, clGetDeviceIDs, void*, uint64_t, unsigned, void**, unsigned*)                                \
  X(int, clGetDeviceInfo, void*, unsigned, size_t, void*, size_t*)                                    \
  X(void*, clCreateContext, const void*, unsigned, void* const*, void*, void*, int*)                  \
  X(int, clReleaseContext, void*)                                                                     \
  X(void*, clCreateCommandQueue, void*, void*, uint64_t, int*)                                        \
  X(int, clReleaseCommandQueue, void*)                                                                \
  X(void*, clCreateBuffer, void*, uint64_t, size_t, void*, int*)                                      \
  X(void*, clCreateSubBuffer, void*, uint64_t, unsigned, const void*, int*)                           \
  X(int, clReleaseMemObject, void*)                                                                   \
  X(void*, clCreateProgramWithSource, void*, unsigned, const char* const*, const size_t*, int*)       \
  X(int, clBuildProgram, void*, unsigned, void* const*, const char*, void*, void*)                    \
  X(int, clGetProgramBuildInfo, void*, void*, unsigned, size_t, void*, size_t*)                       \
  X(int, clReleaseProgram, void*)                                                                     \
  X(void*, clCreateKernel, void*, const char*, int*)                                                  \
  X(int, clGetKernelWorkGroupInfo, void*, void*, unsigned, size_t, void*, size_t*)                    \
  X(int, clReleaseKernel, void*)                                                                      \
  X(int, clSetKernelArg, void*, unsigned, size_t, const void*)                                        \
  X(int, clEnqueueNDRangeKernel, void*, void*, unsigned, const size_t*, const size_t*, const size_t*, \
    unsigned, void*, void*)                                                                           \
  X(int, clEnqueueReadBuffer, void*, void*, unsigned, size_t, size_t, void*, unsigned, void*, void*)  \
  X(int, clEnqueueWriteBuffer, void*, void*, unsigned, size_t, size_t, void*, unsigned, void*, void*) \
  X(int, clEnqueueMigrateMemObjects, void*, unsigned, void* const*, uint64_t, unsigned, void*, void*) \
  X(int, clFlush, void*)                                                                              \
  X(int, clFinish, void*)

static struct OpenClFunctions {
  OPENCL_FUNCTIONS(DECLARE_FUNCTION)
} cl;

typedef __typeof__(*cl.clEnqueueReadBuffer) ClCopy;

static int cl_checked(int result, const char* doing, ricci_error* error) {
  if (!result) return RICCI_OK;
  const bool lacks_memory = result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY ||
                            result == CL_INVALID_BUFFER_SIZE;
  return fail(error, lacks_memory ? RICCI_ERROR_MEMORY : RICCI_ERROR_TARGET,
              "OpenCL failed while %s: error %d", doing, result);
}

static int load_opencl(ricci_error* error) {
  /* The last two are Android's. */
  static const char* const NAMES[] = {"libOpenCL.so.1", "libOpenCL.so", "libGLES_mali.so"};
  struct OpenClFunctions* functions = &cl;
  void* library = open_first(NAMES, COUNT(NAMES));
  if (!library) return fail(error, RICCI_ERROR_TARGET, "no OpenCL driver was found");
  OPENCL_FUNCTIONS(FIND_FUNCTION)
  return RICCI_OK;
}

/* The GPUs of all platforms are numbered first, and then the other devices. */
static int find_cl_device(int ordinal, void** handle, bool* is_gpu, ricci_error* error) {
  static Opening opening;
  void *platforms[MOST_LISTED], *devices[MOST_LISTED];
  unsigned platform_count = 0, skipped = ordinal;
  TRY(open_once(&opening, load_opencl, error));
  cl.clGetPlatformIDs(MOST_LISTED, platforms, &platform_count);
  for (int pass = 0; pass < 2; ++pass) {
    const uint64_t type = (*is_gpu = !pass) ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_CPU_OR_ACCELERATOR;
    for (unsigned p = 0, count; p < platform_count && p < MOST_LISTED; ++p) {
      if (cl.clGetDeviceIDs(platforms[p], type, MOST_LISTED, devices, &count)) continue;
      if (skipped < count && skipped < MOST_LISTED) return *handle = devices[skipped], RICCI_OK;
      skipped -= count;
    }
  }
  return fail(error, RICCI_ERROR_TARGET, "there is no OpenCL device number %d", ordinal);
}

/* Of 32 or 64 bits. */
static uint64_t cl_device_number(void* handle, unsigned name) {
  uint64_t number = 0;
  cl.clGetDeviceInfo(handle, name, sizeof number, &number, NULL);
  return number;
}

static bool has_cl_extension(void* handle, const char* name) {
  size_t bytes = 0;
  cl.clGetDeviceInfo(handle, CL_DEVICE_EXTENSIONS, 0, NULL, &bytes);
  char extensions[bytes + 1];
  memset(extensions, 0, sizeof extensions);
  cl.clGetDeviceInfo(handle, CL_DEVICE_EXTENSIONS, bytes, extensions, NULL);
  return strstr(extensions, name);
}
