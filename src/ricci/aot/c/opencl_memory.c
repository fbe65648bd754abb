/* OpenCL 1.2 has buffers, and no addresses. So an address here is a buffer's number and an offset in it. */

enum { OFFSET_BITS = 38, PART_ALIGNMENT = 512 /* bytes, of the places in an arena */ };

typedef struct {
  void* handle; /* NULL once it is released */
  uint64_t bytes;
} Buffer;

typedef struct {
  void *handle, *context, *queue;
  uint64_t alignment; /* of a buffer's part */
  Buffer* buffers;
  uint64_t buffer_count;
  void* kernels[];
} OpenCl;

/* Each instance numbers from a place of its own, so that another's address is almost surely refused. */
static uint64_t first_address(const OpenCl* gpu) {
  const uint64_t scattered = (uintptr_t)gpu * UINT64_C(0x9e3779b97f4a7c15);
  return (UINT64_C(1) << 62 | scattered >> 2) >> OFFSET_BITS << OFFSET_BITS;
}

static uint64_t offset_in_buffer(uint64_t address) { return address % (UINT64_C(1) << OFFSET_BITS); }

/* NULL unless all the bytes lie in it. */
static Buffer* buffer_with(const OpenCl* gpu, uint64_t address, uint64_t bytes) {
  const uint64_t number = (address - first_address(gpu)) >> OFFSET_BITS, offset = offset_in_buffer(address);
  Buffer* buffer = number < gpu->buffer_count ? &gpu->buffers[number] : NULL;
  return buffer && buffer->handle && offset <= buffer->bytes && bytes <= buffer->bytes - offset ? buffer
                                                                                                : NULL;
}

static int opencl_allocate(Device* device, uint64_t bytes, void** memory, ricci_error* error) {
  OpenCl* gpu = device->state;
  char doing[48];
  uint64_t number = 0;
  *memory = NULL;
  while (number < gpu->buffer_count && gpu->buffers[number].handle) ++number;
  if (number == gpu->buffer_count) {
    Buffer* more = realloc(gpu->buffers, (number + 1) * sizeof *more);
    if (!more) return out_of_memory(error);
    gpu->buffers = more, ++gpu->buffer_count;
  }
  Buffer* buffer = &gpu->buffers[number];
  *buffer = (Buffer){NULL, bytes};
  int result = CL_INVALID_BUFFER_SIZE;
  /* NVIDIA's driver would grant any size, and fail at the first use. */
  if (!(bytes >> OFFSET_BITS) && bytes <= cl_device_number(gpu->handle, CL_DEVICE_MAX_MEM_ALLOC_SIZE))
    buffer->handle = cl.clCreateBuffer(gpu->context, CL_MEM_READ_WRITE, bytes ? bytes : 1, NULL, &result);
  /* Until a buffer has been on the device, that driver copies each of its parts there and back. */
  if (!result)
    result = cl.clEnqueueMigrateMemObjects(gpu->queue, 1, &buffer->handle,
                                           CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, NULL, NULL);
  if (result && buffer->handle) cl.clReleaseMemObject(buffer->handle), buffer->handle = NULL;
  snprintf(doing, sizeof doing, "allocating %" PRIu64 " bytes", bytes);
  TRY(cl_checked(result, doing, error));
  *memory = (void*)(first_address(gpu) + (number << OFFSET_BITS));
  return RICCI_OK;
}

/* The driver keeps a buffer while a command needs it. */
static void opencl_release(Device* device, void* memory) {
  Buffer* buffer = buffer_with(device->state, (uintptr_t)memory, 0);
  if (buffer) cl.clReleaseMemObject(buffer->handle), buffer->handle = NULL;
}

static int outside_buffers(const char* name, uint64_t bytes, ricci_error* error) {
  return fail(error, RICCI_ERROR_ARGUMENT,
              "the %" PRIu64 " bytes of `%s` do not lie in memory from this instance's `allocate`", bytes,
              name);
}

static int opencl_check_span(Device* device, const Span* span, ricci_error* error) {
  const OpenCl* gpu = device->state;
  if (!buffer_with(gpu, span->start, span->bytes)) return outside_buffers(span->name, span->bytes, error);
  if (span->start % gpu->alignment == 0) return RICCI_OK;
  return fail(error, RICCI_ERROR_ALIGNMENT,
              "on this device, `%s` must start on a multiple of %" PRIu64 " bytes", span->name,
              gpu->alignment);
}

/* `enqueue` is the driver's read or its write. Either waits. */
static int copy_with(ClCopy* enqueue, const OpenCl* gpu, const void* memory, void* host, uint64_t bytes,
                     ricci_error* error) {
  const Buffer* buffer = buffer_with(gpu, (uintptr_t)memory, bytes);
  if (!buffer) return outside_buffers("memory", bytes, error);
  const size_t offset = offset_in_buffer((uintptr_t)memory);
  return cl_checked(enqueue(gpu->queue, buffer->handle, true, offset, bytes, host, 0, NULL, NULL), "copying",
                    error);
}

static int opencl_upload(Device* device, void* memory, const void* host, uint64_t bytes, void* stream,
                         ricci_error* error) {
  return copy_with(cl.clEnqueueWriteBuffer, device->state, memory, (void*)host, bytes, error);
}

static int opencl_download(Device* device, void* host, const void* memory, uint64_t bytes, void* stream,
                           ricci_error* error) {
  return copy_with(cl.clEnqueueReadBuffer, device->state, memory, host, bytes, error);
}

/* A buffer for just those bytes, since parts that overlap are undefined if one is written. Release it. */
static int new_part(const OpenCl* gpu, uint64_t address, uint64_t bytes, void** part, ricci_error* error) {
  const size_t region[] = {offset_in_buffer(address), bytes};
  const Buffer* buffer = buffer_with(gpu, address, bytes);
  int result = 0;
  if (!bytes) return RICCI_OK;
  if (!buffer) return outside_buffers("an intermediate", bytes, error);
  *part = cl.clCreateSubBuffer(buffer->handle, 0, CL_BUFFER_CREATE_TYPE_REGION, region, &result);
  return cl_checked(result, "dividing a buffer", error);
}
