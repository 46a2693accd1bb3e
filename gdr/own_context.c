/*
 * A CUDA context of Weft's own, whose copies do not wait for the program.
 *
 * A kernel of NCCL's waits for the bytes that Weft copies. In the program's context, a copy waits
 * for that kernel as soon as the program calls cudaFree, makes a blocking copy or loads a kernel,
 * or if the two streams share a hardware queue. Another context shares none of that. But the driver
 * gives a copy to the engines of the context that owns the memory, so such memory is copied by a
 * kernel. That waits for the GPU's next time slice, which takes some milliseconds.
 *
 * The context is never destroyed, since that call waits for the program too.
 */
#include "base/log.h"
#include "gdr/loaded.h"
#include "gdr/stager.h"

#define SCHED_YIELD 2      /* CU_CTX_SCHED_YIELD */
#define STACK_SIZE 0       /* CU_LIMIT_STACK_SIZE */
#define MALLOC_HEAP_SIZE 2 /* CU_LIMIT_MALLOC_HEAP_SIZE */
#define BLOCK_THREADS 256

/* Each thread copies `unit` bytes, 1 or 8, of the rows that a struct weft_copy_2d describes. */
static const char kernel_text[] =
	".version 6.0\n"
	".target sm_60\n"
	".address_size 64\n"
	".visible .entry copy(.param .u64 to, .param .u64 from, .param .u32 pitch,\n"
	"                     .param .u32 width, .param .u32 total, .param .u32 unit) {\n"
	"  .reg .u64 %to, %from, %offset, %word;\n"
	"  .reg .u32 %pitch, %width, %total, %unit, %block, %size, %at, %row, %byte;\n"
	"  .reg .pred %past_end, %wide;\n"
	"  ld.param.u64 %to, [to];\n"
	"  ld.param.u64 %from, [from];\n"
	"  ld.param.u32 %pitch, [pitch];\n"
	"  ld.param.u32 %width, [width];\n"
	"  ld.param.u32 %total, [total];\n"
	"  ld.param.u32 %unit, [unit];\n"
	"  mov.u32 %block, %ctaid.x;\n"
	"  mov.u32 %size, %ntid.x;\n"
	"  mov.u32 %at, %tid.x;\n"
	"  mad.lo.u32 %at, %block, %size, %at;\n"
	"  mul.lo.u32 %at, %at, %unit;\n"
	"  setp.ge.u32 %past_end, %at, %total;\n"
	"  @%past_end ret;\n"
	"  div.u32 %row, %at, %width;\n"
	"  rem.u32 %at, %at, %width;\n"
	"  mad.lo.u32 %at, %row, %pitch, %at;\n"
	"  cvt.u64.u32 %offset, %at;\n"
	"  add.u64 %to, %to, %offset;\n"
	"  add.u64 %from, %from, %offset;\n"
	"  setp.eq.u32 %wide, %unit, 8;\n"
	"  @%wide ld.volatile.global.u64 %word, [%from];\n"
	"  @%wide st.volatile.global.u64 [%to], %word;\n"
	"  @!%wide ld.volatile.global.u8 %byte, [%from];\n"
	"  @!%wide st.volatile.global.u8 [%to], %byte;\n"
	"  ret;\n"
	"}\n";

static int load_kernel(struct weft_own_context *own)
{
	int (*load)(void **, const void *) = weft_loaded_call(WEFT_LIBCUDA, "cuModuleLoadData");
	int (*find)(void **, void *, const char *) =
		weft_loaded_call(WEFT_LIBCUDA, "cuModuleGetFunction");
	void *module;
	int status;

	own->launch = weft_loaded_call(WEFT_LIBCUDA, "cuLaunchKernel");
	status = load(&module, kernel_text);
	return status ? status : find(&own->kernel, module, "copy");
}

void weft_own_context_create(struct weft_stager *stager)
{
	int (*create)(void **, unsigned, int) = weft_loaded_call(WEFT_LIBCUDA, "cuCtxCreate_v2");
	int (*set_limit)(int, size_t) = weft_loaded_call(WEFT_LIBCUDA, "cuCtxSetLimit");
	int device, status = stager->calls.cuda.device(&device, stager->ordinal);
	void *context;

	if (!status)
		status = create(&context, SCHED_YIELD, device);
	if (!status) {
		stager->own.context = context;
		stager->own.write_word = weft_loaded_call(WEFT_LIBCUDA, "cuStreamWriteValue64_v2");
		/* These take half of the context's memory, and the kernel uses neither. */
		set_limit(STACK_SIZE, 0);
		set_limit(MALLOC_HEAP_SIZE, 0);
		status = load_kernel(&stager->own);
		stager->calls.cuda.pop(&context);
	}
	if (status)
		weft_warn("GPU %d: CUDA gave error %d for a %s of Weft's own, so copies for TCP "
			  "may have to wait for the program. Leave 600 MB of the GPU's memory "
			  "free",
			  stager->ordinal, status, stager->own.context ? "kernel" : "context");
}

int weft_own_context_launch(const struct weft_stager *stager, const struct weft_copy_2d *rows)
{
	struct weft_copy_2d copy = *rows;
	uint32_t pitch = (uint32_t)copy.pitch, width = (uint32_t)copy.width;
	uint32_t total = width * (uint32_t)copy.count;
	uint32_t unit = ((uintptr_t)copy.to | (uintptr_t)copy.from | pitch | width) % 8 ? 1 : 8;
	void *params[] = { &copy.to, &copy.from, &pitch, &width, &total, &unit };

	return stager->own.launch(stager->own.kernel, WEFT_DIV_UP(total / unit, BLOCK_THREADS), 1,
				  1, BLOCK_THREADS, 1, 1, 0, stager->stream, params, NULL);
}
