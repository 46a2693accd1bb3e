/* The kernel's own source, compiled for the CPU. */
#define WEFT_DIALECT "tests/sim/dialect_cpu.h"
#include "device/kernel.cu"

volatile struct sim_watch sim_watch;

template <class LAUNCH, void (*KERNEL)(LAUNCH), bool IS_SHORT>
static void run(const void *arguments)
{
	if (sim_watch.is_on)
		(IS_SHORT ? sim_watch.short_threads : sim_watch.other_threads)++;
	KERNEL(*(const LAUNCH *)arguments);
}

#define KERNEL(name, LAUNCH)                                                                       \
	{ (const void *)(name), run<LAUNCH, name, __builtin_strstr(#name, "short") != nullptr>,    \
	  sizeof(LAUNCH) }

const struct sim_kernel *sim_find_kernel(const void *function)
{
	static const sim_kernel kernels[] = {
		KERNEL(weft_kernel_short_ll, launch_of<1>),
		KERNEL(weft_kernel_short_simple, launch_of<1>),
		KERNEL(weft_kernel_one, launch_of<1>),
		KERNEL(weft_kernel_many, launch_of<WEFT_LAUNCH_WORKS>),
		KERNEL(weft_kernel_p2p_short, p2p_launch_of<WEFT_FEW_MESSAGES>),
		KERNEL(weft_kernel_p2p_few, p2p_launch_of<WEFT_FEW_MESSAGES>),
		KERNEL(weft_kernel_p2p_many, p2p_launch_of<WEFT_LAUNCH_MESSAGES>),
		KERNEL(weft_kernel_store, p2p_launch_of<WEFT_LAUNCH_MESSAGES>),
		KERNEL(weft_kernel_window, weft_window_launch),
	};

	for (const sim_kernel &kernel : kernels)
		if (kernel.function == function)
			return &kernel;
	return nullptr;
}
