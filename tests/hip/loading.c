/* Which runtime the module uses. The stand-in of ROCm 6.1 is the one that the host has installed.
 */
#include <criterion/criterion.h>
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "base/module.h"
#include "device/runtime.h"
#include "tests/hip/stand_in.h"

#define RELEASE(name) STAND_INS "/" name "/libamdhip64.so"

static char why[280];

/* Load a runtime as Python loads an extension's libraries, outside the global scope. */
static struct stand_in *load_own(const char *path)
{
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);

	cr_assert(library, "%s", dlerror());
	return dlsym(library, "stand_in");
}

static const struct weft_gpu_runtime *open_module(void)
{
	const struct weft_gpu_runtime *runtime = weft_module_open("gpu-hip", why, sizeof(why));

	cr_assert(runtime, "%s", why);
	return runtime;
}

static int count_runtime(struct dl_phdr_info *info, size_t size, void *count)
{
	(void)size;
	*(int *)count += strstr(info->dlpi_name, "libamdhip64") != NULL;
	return 0;
}

static int loaded_runtimes(void)
{
	int count = 0;

	dl_iterate_phdr(count_runtime, &count);
	return count;
}

Test(loading, the_programs_own_runtime_gets_the_kernels_and_the_calls)
{
	struct stand_in *own = load_own(RELEASE("7.0"));
	const struct weft_gpu_runtime *runtime = open_module();

	cr_assert_eq(loaded_runtimes(), 1);
	cr_assert_eq(own->binaries, 1);
	cr_assert_gt(own->kernels, 0);
	own->visible = 1;
	cr_assert_eq(runtime->count(), 1);
}

Test(loading, a_program_with_no_runtime_gets_the_installed_one)
{
	cr_assert_eq(loaded_runtimes(), 0);
	cr_assert_eq(open_module()->count(), 2);
	/* A library that is loaded later, and asks for the same release, shares it. */
	cr_assert_eq(load_own("libamdhip64.so.6")->binaries, 1);
	cr_assert_eq(loaded_runtimes(), 1);
}

Test(loading, an_old_runtime_is_refused_and_no_other_is_loaded)
{
	struct stand_in *own = load_own(RELEASE("6.0"));

	cr_assert_null(weft_module_open("gpu-hip", why, sizeof(why)));
	cr_assert(strstr(why, "needs ROCm 6.1 or later, so use a build of the program"), "%s", why);
	cr_assert(strstr(why, "6.0/libamdhip64.so is of ROCm 6.0"), "%s", why);
	cr_assert_eq(own->binaries, 0);
	cr_assert_eq(loaded_runtimes(), 1);
}

/* The linker cannot tell, since the module is not linked to a runtime. */
Test(loading, the_real_runtime_has_every_call_that_the_module_needs)
{
	cr_assert(dlopen(REAL_RUNTIME, RTLD_NOW | RTLD_GLOBAL), "%s", dlerror());
	cr_assert(dlopen(MODULE, RTLD_NOW), "%s", dlerror());
}

static struct stand_in *make_newer_calls(const char *path)
{
	struct stand_in *own = load_own(path);
	const struct weft_gpu_runtime *runtime = open_module();
	struct weft_gpu_info info;
	void *address;

	cr_assert_eq(runtime->host_register(why, sizeof(why), &address), 0);
	cr_assert(runtime->describe(&info) == 0 && !info.can_wait_value);
	if (info.has_external_events) {
		cr_assert_eq(runtime->event_record(NULL, NULL, true), 0);
		cr_assert_eq(runtime->stream_wait(NULL, NULL, true), 0);
	}
	return own;
}

Test(loading, a_new_runtime_is_used_in_full_whatever_the_headers_were)
{
	struct stand_in *own = make_newer_calls(RELEASE("7.0"));

	cr_assert_eq(own->register_flags, 0x80000003);
	cr_assert(own->external_records == 1 && own->external_waits == 1);
}

Test(loading, the_oldest_runtime_is_asked_for_nothing_that_it_lacks)
{
	struct stand_in *own = make_newer_calls(RELEASE("6.1"));

	cr_assert_eq(own->register_flags, 3);
	cr_assert_eq(own->external_waits, 0);
}

Test(loading, only_polled_memory_is_uncached)
{
	struct stand_in *own = load_own(RELEASE("7.0"));
	const struct weft_gpu_runtime *runtime = open_module();
	void *memory;

	cr_assert_eq(runtime->allocate(1, WEFT_MEMORY_CACHED, &memory), 0);
	cr_assert_eq(runtime->allocate(2, WEFT_MEMORY_APPLICATION, &memory), 0);
	cr_assert_eq(runtime->allocate(4, WEFT_MEMORY_POLLED, &memory), 0);
	cr_assert(own->cached_bytes == 3 && own->uncached_bytes == 4);
}
