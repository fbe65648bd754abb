/* An OpenCL device, with a context and a queue of the instance's own. Its driver compiles the kernels. */

static int opencl_fits(const Target* target, const ricci_options* options, ricci_error* error) {
  void* handle = NULL;
  Limits limits = {0};
  TRY(find_cl_device(options->device, &handle, &limits.is_gpu, error));
  for (const char* const* feature = target->features; *feature; ++feature)
    if (!has_cl_extension(handle, *feature))
      return fail(error, RICCI_ERROR_TARGET, "this device lacks %s", *feature);
  if (cl_device_number(handle, CL_DEVICE_MEM_BASE_ADDR_ALIGN) > 8 * PART_ALIGNMENT)
    return fail(error, RICCI_ERROR_TARGET, "this device cannot divide a buffer at multiples of %d bytes",
                PART_ALIGNMENT);
  limits.threads = cl_device_number(handle, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  limits.shared_bytes = cl_device_number(handle, CL_DEVICE_LOCAL_MEM_SIZE);
  return check_limits(target, options, limits, error);
}

static int opencl_open(Device* device, const ricci_options* options, ricci_error* error) {
  OpenCl* gpu = device->state = calloc(1, sizeof *gpu + device->target->kernel_count * sizeof *gpu->kernels);
  bool is_gpu;
  int result;
  if (!gpu) return out_of_memory(error);
  TRY(find_cl_device(options->device, &gpu->handle, &is_gpu, error));
  const uint64_t alignment = cl_device_number(gpu->handle, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
  gpu->alignment = alignment ? alignment : 1;
  gpu->context = cl.clCreateContext(NULL, 1, &gpu->handle, NULL, NULL, &result);
  TRY(cl_checked(result, "opening a context", error));
  gpu->queue = cl.clCreateCommandQueue(gpu->context, gpu->handle, 0, &result);
  TRY(cl_checked(result, "opening a queue", error));
  return allocate_faults(device, error);
}

static void opencl_close(Device* device) {
  OpenCl* gpu = device->state;
  if (!gpu) return;
  if (gpu->queue) cl.clFinish(gpu->queue), cl.clReleaseCommandQueue(gpu->queue);
  for (int i = 0; i < device->target->kernel_count; ++i)
    if (gpu->kernels[i]) cl.clReleaseKernel(gpu->kernels[i]);
  for (uint64_t i = 0; i < gpu->buffer_count; ++i)
    if (gpu->buffers[i].handle) cl.clReleaseMemObject(gpu->buffers[i].handle);
  if (gpu->context) cl.clReleaseContext(gpu->context);
  free((void*)device->faults), free(gpu->buffers), free(gpu);
}

static int opencl_wait_for_all(Device* device, ricci_error* error) {
  const OpenCl* gpu = device->state;
  return cl_checked(cl.clFinish(gpu->queue), "waiting for the device", error);
}

static int opencl_wait(Device* device, void* stream, ricci_error* error) {
  return opencl_wait_for_all(device, error);
}

static void append_build_log(const OpenCl* gpu, void* program, ricci_error* error) {
  size_t bytes = 0;
  cl.clGetProgramBuildInfo(program, gpu->handle, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char* log = calloc(bytes + 1, 1);
  if (log && !cl.clGetProgramBuildInfo(program, gpu->handle, CL_PROGRAM_BUILD_LOG, bytes, log, NULL))
    append(error, "\n%s", log);
  free(log);
}

static int build_kernel(const OpenCl* gpu, Code text, void** kernel, ricci_error* error) {
  const char* doing = "building a kernel";
  const size_t length = text.end - text.start;
  const uint64_t floats = cl_device_number(gpu->handle, CL_DEVICE_SINGLE_FP_CONFIG);
  const char* options =
      floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  int result;
  void* program = cl.clCreateProgramWithSource(gpu->context, 1, &text.start, &length, &result);
  TRY(cl_checked(result, doing, error));
  result = cl.clBuildProgram(program, 1, &gpu->handle, options, NULL, NULL);
  if (!result) *kernel = cl.clCreateKernel(program, "ricci_kernel", &result);
  const int status = cl_checked(result, doing, error);
  if (status) append_build_log(gpu, program, error);
  cl.clReleaseProgram(program); /* the kernel keeps it */
  return status;
}

static int opencl_prepare(Device* device, const Dispatch* dispatch, ricci_error* error) {
  OpenCl* gpu = device->state;
  const bool is_wide = cl_device_number(gpu->handle, CL_DEVICE_ADDRESS_BITS) == 64;
  TRY(check_threads(dispatch, is_wide ? UINT64_MAX : UINT32_MAX, error));
  void** kernel = &gpu->kernels[dispatch->number];
  if (!*kernel) TRY(build_kernel(gpu, dispatch->kernel->code, kernel, error));
  size_t most = SIZE_MAX; /* it depends on the registers that the kernel takes */
  cl.clGetKernelWorkGroupInfo(*kernel, gpu->handle, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL);
  if (dispatch->kernel->threads <= most) return RICCI_OK;
  return fail(error, RICCI_ERROR_LIMIT, "a kernel needs %u threads in a block, and this device allows it %zu",
              dispatch->kernel->threads, most);
}

/* Arrays that start together share the longest part: NVIDIA's driver can crash on releasing one of two. */
static int enqueue(const OpenCl* gpu, const Dispatch* dispatch, void** parts, ricci_error* error) {
  const char* doing = "launching a kernel";
  const Kernel* kernel = dispatch->kernel;
  const uint64_t *slots = dispatch->slots, *bytes = dispatch->buffer_bytes;
  void* handle = gpu->kernels[dispatch->number];
  for (int i = 0, first = 0; i < kernel->buffer_count; ++i) {
    uint64_t longest = 0;
    for (int other = kernel->buffer_count - 1; other >= 0; --other)
      if (slots[other] == slots[i]) first = other, longest = bytes[other] > longest ? bytes[other] : longest;
    if (first == i) TRY(new_part(gpu, slots[i], longest, &parts[i], error));
    TRY(cl_checked(cl.clSetKernelArg(handle, i, sizeof *parts, &parts[first]), doing, error));
  }
  for (int i = 0, place = kernel->buffer_count; i < kernel->number_count; ++i, ++place)
    TRY(cl_checked(cl.clSetKernelArg(handle, place, kernel->number_bytes[i], &slots[place]), doing, error));
  const size_t block = kernel->threads, grid = dispatch->blocks * block;
  return cl_checked(cl.clEnqueueNDRangeKernel(gpu->queue, handle, 1, NULL, &grid, &block, 0, NULL, NULL),
                    doing, error);
}

static int opencl_start(Device* device, const Dispatch* dispatch, ricci_error* error) {
  void* parts[dispatch->kernel->buffer_count + 1];
  memset(parts, 0, sizeof parts);
  const int status = enqueue(device->state, dispatch, parts, error);
  for (int i = 0; i < dispatch->kernel->buffer_count; ++i)
    if (parts[i]) cl.clReleaseMemObject(parts[i]);
  return status;
}

static int opencl_launch(Device* device, Binding* binding, const uint64_t* words, void* stream,
                         ricci_error* error) {
  const OpenCl* gpu = device->state;
  if (stream)
    return fail(error, RICCI_ERROR_ARGUMENT, "an OpenCL instance has its own queue, and takes no stream");
  TRY(dispatch_all(device, binding, words, stream, opencl_prepare, opencl_start, error));
  return cl_checked(cl.clFlush(gpu->queue), "launching a kernel", error);
}

static const Backend OPENCL = {
    .family = "opencl",
    .has_buffers = true,
    .fits = opencl_fits,
    .open = opencl_open,
    .close = opencl_close,
    .enter = enter_nothing,
    .leave = leave_nothing,
    .allocate = opencl_allocate,
    .release = opencl_release,
    .check_span = opencl_check_span,
    .upload = opencl_upload,
    .download = opencl_download,
    .wait = opencl_wait,
    .wait_for_all = opencl_wait_for_all,
    .is_capturing = never_captures,
    .launch = opencl_launch,
    .forget = forget_nothing,
};
