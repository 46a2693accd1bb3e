/* On a host with an NVIDIA GPU: gdr/ exports GPU memory as a real dma-buf, but not host memory. */
#include <cuda_runtime_api.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/util.h"
#include "gdr/gdr.h"

#define CHECK(condition) check(condition, #condition)

static int passed;

static void check(bool condition, const char *text)
{
	if (!condition) {
		printf("failed: %s\n", text);
		exit(1);
	}
	passed++;
}

int main(void)
{
	static _Alignas(4096) char host[4096];
	struct weft_dmabuf dmabuf;
	struct statfs filesystem;
	void *gpu;

	CHECK(!weft_gdr_cuda_can_export()); /* CUDA is not loaded yet */
	CHECK(cudaMalloc(&gpu, 8 * WEFT_MIB) == cudaSuccess);
	CHECK(weft_gdr_cuda_can_export());
	for (size_t offset = 0; offset <= 3 * WEFT_MIB; offset += WEFT_MIB + 4096) {
		CHECK(!weft_gdr_export((char *)gpu + offset, 2 * WEFT_MIB, &dmabuf));
		CHECK(!fstatfs(dmabuf.fd, &filesystem) && filesystem.f_type == DMA_BUF_MAGIC);
		CHECK(lseek(dmabuf.fd, 0, SEEK_END) == 2 * WEFT_MIB && !dmabuf.offset);
		close(dmabuf.fd);
	}
	CHECK(weft_gdr_export(host, sizeof(host), &dmabuf) < 0);
	printf("%d passed, 0 failed\n", passed);
	return 0;
}
