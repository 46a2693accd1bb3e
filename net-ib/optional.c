/*
 * Run-time lookup of the libibverbs functions that are newer than rdma-core 17. Linking to one that
 * the host's libibverbs lacks would keep the whole module from loading.
 */
#include <dlfcn.h>

#include "net-ib/ib.h"

struct weft_ib_optional weft_ib_optional;

void weft_ib_find_optional_calls(void)
{
	weft_ib_optional = (struct weft_ib_optional){
		.reg_mr_iova2 = dlvsym(RTLD_DEFAULT, "ibv_reg_mr_iova2", "IBVERBS_1.8"),
		.reg_dmabuf_mr = dlvsym(RTLD_DEFAULT, "ibv_reg_dmabuf_mr", "IBVERBS_1.12"),
		.query_ece = dlvsym(RTLD_DEFAULT, "ibv_query_ece", "IBVERBS_1.10"),
		.set_ece = dlvsym(RTLD_DEFAULT, "ibv_set_ece", "IBVERBS_1.10"),
		.is_fork_initialized =
			dlvsym(RTLD_DEFAULT, "ibv_is_fork_initialized", "IBVERBS_1.13"),
	};
}
