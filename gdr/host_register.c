/* Registration of host memory that GPU kernels read. CUDA's driver and HIP have matching calls. */
#include <sys/mman.h>

#include "base/log.h"
#include "gdr/gdr.h"
#include "gdr/loaded.h"

#define REGISTER_PORTABLE 1  /* CU_MEMHOSTREGISTER_PORTABLE */
#define REGISTER_DEVICEMAP 2 /* CU_MEMHOSTREGISTER_DEVICEMAP */
#define RELAXED_CAPTURE 2    /* CU_STREAM_CAPTURE_MODE_RELAXED */

/* A runtime's library, and the names of its functions. */
struct register_api {
	const char *library, *exchange_mode, *host_register, *get_device_pointer;
};

static const struct register_api cuda_api = { WEFT_LIBCUDA, "cuThreadExchangeStreamCaptureMode",
					      "cuMemHostRegister_v2",
					      "cuMemHostGetDevicePointer_v2" };
static const struct register_api hip_api = { WEFT_LIBHIP, "hipThreadExchangeStreamCaptureMode",
					     "hipHostRegister", "hipHostGetDevicePointer" };

bool weft_gdr_has_cuda(void)
{
	return weft_loaded_call(cuda_api.library, cuda_api.host_register) != NULL;
}

int weft_gdr_host_register(void *host, size_t bytes, uint64_t *address)
{
	const struct register_api *api = weft_gdr_has_cuda() ? &cuda_api : &hip_api;
	int (*exchange_mode)(int *) = weft_loaded_call(api->library, api->exchange_mode);
	int (*host_register)(void *, size_t, unsigned) =
		weft_loaded_call(api->library, api->host_register);
	int (*get_device_pointer)(uint64_t *, void *, unsigned) =
		weft_loaded_call(api->library, api->get_device_pointer);
	int mode = RELAXED_CAPTURE, status;

	if (!exchange_mode || !host_register || !get_device_pointer)
		return weft_refuse(ENOTSUP, "this process has loaded neither CUDA nor HIP");
	/* After a fork, a write would give this process new pages, and leave the GPU the old. */
	madvise(host, bytes, MADV_DONTFORK);
	exchange_mode(&mode);
	status = host_register(host, bytes, REGISTER_PORTABLE | REGISTER_DEVICEMAP);
	if (!status)
		status = get_device_pointer(address, host, 0);
	exchange_mode(&mode);
	if (status)
		return weft_refuse(EFAULT, "cannot pin %zu KiB for the GPU: %s gave error %d",
				   bytes / WEFT_KIB, api->library, status);
	return 0;
}
