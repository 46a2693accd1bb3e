/* Memory registration, within the limit on locked memory (RLIMIT_MEMLOCK). */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/text.h"
#include "net-ib/ib.h"

/* Whether the limit may have caused the error. A limit of 0 gives EPERM, and any other ENOMEM. */
static bool may_be_memlock_limit(int err, struct rlimit *limit)
{
	return (err == ENOMEM || err == EPERM) && !getrlimit(RLIMIT_MEMLOCK, limit) &&
	       limit->rlim_cur != RLIM_INFINITY;
}

bool weft_ib_raise_memlock(int err)
{
	struct rlimit limit;
	bool raised = false;

	if (may_be_memlock_limit(err, &limit) && limit.rlim_cur < limit.rlim_max)
		raised = !setrlimit(RLIMIT_MEMLOCK,
				    &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	if (raised)
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET,
			  "raised the soft limit on locked memory from %zu KiB to the hard limit",
			  (size_t)limit.rlim_cur / WEFT_KIB);
	errno = err;
	return raised;
}

static size_t pinned_kib(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	size_t kib = 0;
	char line[128];

	while (status && fgets(line, sizeof(line), status))
		if (!strncmp(line, "VmPin:", 6))
			kib = strtoul(line + 6, NULL, 10);
	if (status)
		fclose(status);
	return kib;
}

void weft_ib_explain_memlock(int err, size_t need, char *text, size_t size)
{
	struct rlimit limit;

	if (may_be_memlock_limit(err, &limit))
		weft_text_append(
			text, size,
			". Locked memory is limited to %zu KiB, and this needs %zu KiB on top "
			"of %zu. Lift the limit: Docker, --ulimit memlock=-1; systemd, "
			"LimitMEMLOCK=infinity; Slurm, that for slurmd and "
			"PropagateResourceLimitsExcept=MEMLOCK",
			(size_t)limit.rlim_cur / WEFT_KIB, need / WEFT_KIB, pinned_kib());
}

static struct ibv_mr *try_reg_mr(struct ibv_pd *pd, const struct weft_range *pages, unsigned access)
{
	const struct weft_ib_optional *calls = &weft_ib_optional;
	uint64_t iova = (uintptr_t)pages->data;

	errno = EOPNOTSUPP;
	if (pages->dmabuf_fd >= 0) {
		if (!calls->reg_dmabuf_mr)
			return NULL;
		return calls->reg_dmabuf_mr(pd, pages->dmabuf_offset, pages->len, iova,
					    pages->dmabuf_fd, (int)access);
	}
	if (calls->reg_mr_iova2)
		return calls->reg_mr_iova2(pd, pages->data, pages->len, iova, access);
	/* The brackets bypass a macro that would call the newer function. */
	return (ibv_reg_mr)(pd, pages->data, pages->len,
			    (int)(access & ~(unsigned)IBV_ACCESS_OPTIONAL_RANGE));
}

static const char *memory_kind(const struct weft_range *pages)
{
	if (pages->dmabuf_fd >= 0)
		return "a dma-buf";
	return pages->gpu ? "GPU memory" : "host memory";
}

int weft_ib_reg_mr_with_access(struct weft_ib_rail *rail, const struct weft_range *pages,
			       unsigned access, struct ibv_mr **out, char why[WEFT_WHY_BYTES])
{
	char advice[WEFT_WHY_BYTES] = "";
	int err;

	*out = try_reg_mr(rail->adapter->pd, pages, access);
	if (!*out && weft_ib_raise_memlock(errno))
		*out = try_reg_mr(rail->adapter->pd, pages, access);
	if (*out)
		return 0;
	err = errno;
	if (pages->dmabuf_fd >= 0 && !rail->base.dmabuf)
		weft_text_copy(
			advice, sizeof(advice),
			". This adapter or kernel takes no dma-buf: set NCCL_DMABUF_ENABLE=0");
	else if (pages->gpu)
		weft_text_copy(
			advice, sizeof(advice),
			". Check the GPU's BAR size and the IOMMU, or set NCCL_NET_GDR_LEVEL=LOC");
	else
		weft_ib_explain_memlock(err, pages->len, advice, sizeof(advice));
	*why = '\0';
	weft_text_append(why, WEFT_WHY_BYTES, "%s: cannot register %zu bytes of %s at %p: %s%s",
			 rail->base.name, pages->len, memory_kind(pages), pages->data,
			 strerror(err), advice);
	return weft_negated(err == EINVAL || err == EAGAIN ? EIO : err);
}

int weft_ib_reg_mr(struct weft_rail *rail, const struct weft_range *pages, struct weft_rail_mr *out,
		   char why[WEFT_WHY_BYTES])
{
	unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct ibv_mr *mr;
	int err;

	if (pages->gpu) /* A flush reads GPU memory. */
		access |= IBV_ACCESS_REMOTE_READ;
	/* Relaxed ordering is an optional flag, which adapters and kernels that lack it ignore. */
	if (rail->config->ib_relaxed_ordering && !pages->strict)
		access |= IBV_ACCESS_RELAXED_ORDERING;
	err = weft_ib_reg_mr_with_access(weft_ib_rail_of(rail), pages, access, &mr, why);
	if (!err)
		*out = (struct weft_rail_mr){ mr, mr->lkey, mr->rkey };
	return err;
}

void weft_ib_dereg_mr(struct weft_rail_mr *mr)
{
	ibv_dereg_mr(mr->object);
}
