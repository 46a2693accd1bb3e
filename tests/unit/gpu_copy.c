/* The host memory of copies that stage GPU memory. */
#include "net/mem/gpu_copy.h"

#include <criterion/criterion.h>
#include <string.h>

#define COPIES 40

/* Fresh memory from the kernel holds zeros, so a mark shows that a copy's pages were kept. */
Test(gpu_copy, keeps_the_memory_of_large_copies_up_to_64_mib)
{
	struct weft_gpu_copy *copies[COPIES];
	const size_t len = 2 * WEFT_MIB;

	for (int i = 0; i < COPIES; i++) {
		copies[i] = weft_gpu_copy_create(len - 1000);
		memset(copies[i]->bytes, i + 1, len - 1000);
	}
	for (int i = 0; i < COPIES; i++)
		weft_gpu_copy_free(copies[i]);
	for (int i = 32; i-- > 0;) {
		struct weft_gpu_copy *copy = weft_gpu_copy_create(len);

		cr_assert(copy == copies[i] && copy->len == len && copy->bytes[len / 2] == i + 1);
		copy->bytes[len - 1] = 0;
	}
	for (int i = 0; i < 32; i++)
		weft_gpu_copy_free(copies[i]);
}
