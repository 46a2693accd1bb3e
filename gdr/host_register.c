/* Host memory for kernels to read. CUDA's driver and HIP have the same calls for it. */
#include <sys/mman.h>

#include "base/log.h"
#include "gdr/gdr.h"
#include "gdr/loaded.h"

#define PORTABLE_AND_MAPPED 3
#define RELAXED_CAPTURE 2

static const struct runtime {
	const char *library, *exchange_mode, *pin, *address;
} runtimes[] = {
	{ WEFT_LIBCUDA, "cuThreadExchangeStreamCaptureMode", "cuMemHostRegister_v2",
	  "cuMemHostGetDevicePointer_v2" },
	{ WEFT_LIBHIP, "hipThreadExchangeStreamCaptureMode", "hipHostRegister",
	  "hipHostGetDevicePointer" },
};

bool weft_gdr_has_cuda(void)
{
	return weft_loaded_call(runtimes->library, runtimes->pin);
}

int weft_gdr_host_register(void *host, size_t bytes, uint64_t *address)
{
	const struct runtime *runtime = &runtimes[!weft_gdr_has_cuda()];
	int (*exchange_mode)(int *) = weft_loaded_call(runtime->library, runtime->exchange_mode);
	int (*pin)(void *, size_t, unsigned) = weft_loaded_call(runtime->library, runtime->pin);
	int (*find)(uint64_t *, void *, unsigned) =
		weft_loaded_call(runtime->library, runtime->address);
	int mode = RELAXED_CAPTURE, status;

	if (!exchange_mode || !pin || !find)
		return weft_refuse(ENOTSUP, "this process has loaded neither CUDA nor HIP");
	/* After a fork, a write would give this process new pages, and leave the GPU the old. */
	madvise(host, bytes, MADV_DONTFORK);
	exchange_mode(&mode);
	status = pin(host, bytes, PORTABLE_AND_MAPPED);
	status = status ? status : find(address, host, 0);
	exchange_mode(&mode);
	return status ? weft_refuse(EFAULT, "cannot pin %zu KiB for the GPU: %s gave error %d",
				    bytes / WEFT_KIB, runtime->library, status)
		      : 0;
}
