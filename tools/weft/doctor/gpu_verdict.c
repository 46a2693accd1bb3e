/* Judging the trials of GPU memory by what really carried it. */
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

#define THROUGH_HOST "in copies through host memory"

/* What to say of a message that arrived as asked. A NULL cure depends on the settings. */
static const struct {
	enum doctor_level level;
	const char *how, *because, *cure;
} paths[DOCTOR_GPU_PATHS] = {
	[DOCTOR_GPU_PEER_MEMORY] = { DOCTOR_OK, "straight through the adapter by peer memory", "",
				     "" },
	[DOCTOR_GPU_DMABUF] = { DOCTOR_OK, "straight through the adapter by dma-buf", "", "" },
	[DOCTOR_GPU_NOT_OFFERED] = { DOCTOR_WARNING, "by RDMA " THROUGH_HOST,
				     ", as the port has neither peer memory nor dma-buf", NULL },
	[DOCTOR_GPU_NO_EXPORT] = { DOCTOR_WARNING, "by RDMA " THROUGH_HOST,
				   ", as there is no peer memory and the GPU exports no dma-buf",
				   "Run `modprobe nvidia-peermem`, or install NVIDIA's open kernel "
				   "modules or a later amdgpu, which export dma-bufs" },
	[DOCTOR_GPU_TURNED_OFF] = { DOCTOR_NOTE, "by RDMA " THROUGH_HOST,
				    ", as NCCL_NET_GDR_LEVEL is LOC",
				    "Unset that, unless GPUDirect has failed here" },
	[DOCTOR_GPU_DPDK] = { DOCTOR_NOTE, "by DPDK " THROUGH_HOST, ", as DPDK takes no GPU memory",
			      "None is needed. GPUDirect takes an RDMA port" },
	[DOCTOR_GPU_TCP] = { DOCTOR_NOTE, "by TCP " THROUGH_HOST, ", as no RDMA port is in use",
			     "None is needed for TCP. GPUDirect takes an RDMA port, and the "
			     "findings above say why there is none" },
};

const char *doctor_gpudirect_cure(const struct weft_config *config)
{
	if (!config->dmabuf_enable)
		return "Unset NCCL_DMABUF_ENABLE, or run `modprobe nvidia-peermem`";
	return "Run `modprobe nvidia-peermem`, or install amdgpu with its peer-memory client; or "
	       "use Linux 5.12 or later with an adapter that takes dma-bufs";
}

void doctor_explain_untried_gpu(struct doctor *doctor, int gpu)
{
	char why[DOCTOR_TEXT_BYTES];

	doctor_last_error(why);
	doctor_cure(doctor_add_finding(doctor, DOCTOR_WARNING, "gpudirect",
				       "GPU %d gave no memory to try: %s", gpu, why),
		    "See whether another process has filled it or holds it exclusively, and look "
		    "for its errors in dmesg");
}

static bool went_as_asked(const struct doctor_gpu_trial *trial)
{
	return doctor_is_direct(&trial->transfer) && !*trial->transfer.sender.why;
}

static void append_pair(char *text, size_t size, const struct doctor_gpu_trial *trial)
{
	weft_text_append(text, size, "%sGPU %d with %s", *text ? ", " : "", trial->gpu,
			 trial->transfer.from.name);
}

static void describe_successes(struct doctor *doctor, enum doctor_gpu_path path)
{
	char pairs[DOCTOR_TEXT_BYTES] = "", too_far[DOCTOR_TEXT_BYTES] = "";

	for (size_t i = 0; i < doctor->gpu_trial_count; i++) {
		const struct doctor_gpu_trial *trial = &doctor->gpu_trials[i];

		if (trial->path != path || !went_as_asked(trial))
			continue;
		append_pair(pairs, sizeof(pairs), trial);
		if (trial->too_far && doctor_is_gpudirect(path))
			append_pair(too_far, sizeof(too_far), trial);
	}
	if (*pairs)
		doctor_cure(doctor_add_finding(doctor, paths[path].level, "gpudirect",
					       "GPU memory arrived intact, %s%s: %s",
					       paths[path].how, paths[path].because, pairs),
			    "%s",
			    paths[path].cure ? paths[path].cure
					     : doctor_gpudirect_cure(&doctor->config));
	if (*too_far)
		doctor_cure(doctor_add_finding(doctor, DOCTOR_NOTE, "gpudirect",
					       "a job may not send %s where the two share no PCIe "
					       "switch: %s",
					       paths[path].how, too_far),
			    "`weft topo` shows what a job would choose. NCCL_NET_GDR_LEVEL=SYS "
			    "allows any distance, which can be slower");
}

/* A job would not ask for GPUDirect between two that are too far apart, so it would not fail. */
static enum doctor_level level_of_fault(const struct doctor_gpu_trial *trial)
{
	bool lost = !doctor_arrived(&trial->transfer) || doctor_fell_to_tcp(&trial->transfer);

	if (!lost || (trial->too_far && doctor_is_gpudirect(trial->path)))
		return DOCTOR_WARNING;
	return DOCTOR_FAILURE;
}

/* The same port has just carried host memory, so such a fault lies between it and the GPU. */
static bool is_about_memory(const char *text)
{
	return strstr(text, "arrived corrupt") || strstr(text, "cannot register") ||
	       strstr(text, "reach their memory") || strstr(text, "cannot be flushed");
}

static void describe_fault(struct doctor *doctor, const struct doctor_gpu_trial *trial)
{
	const struct doctor_transfer *transfer = &trial->transfer;
	struct doctor_finding *finding = doctor_add_finding(
		doctor, level_of_fault(trial), "gpudirect", "GPU %d with %s, asked to send %s",
		trial->gpu, transfer->from.name, paths[trial->path].how);

	doctor_describe_fault(finding, transfer);
	if (doctor_is_gpudirect(trial->path) && is_about_memory(finding->text))
		doctor_cure(finding,
			    "Turn ACS off on the PCIe switches, put the IOMMU in passthrough mode, "
			    "check the GPU's BAR size, and look in dmesg. Until then, %s",
			    trial->path == DOCTOR_GPU_DMABUF
				    ? "NCCL_DMABUF_ENABLE=0 does without dma-buf, and "
				      "NCCL_NET_GDR_LEVEL=LOC without GPUDirect"
				    : "NCCL_NET_GDR_LEVEL=LOC does without GPUDirect");
}

void doctor_judge_gpus(struct doctor *doctor)
{
	for (int path = 0; path < DOCTOR_GPU_PATHS; path++)
		describe_successes(doctor, (enum doctor_gpu_path)path);
	for (size_t i = 0; i < doctor->gpu_trial_count; i++)
		if (!went_as_asked(&doctor->gpu_trials[i]))
			describe_fault(doctor, &doctor->gpu_trials[i]);
}
