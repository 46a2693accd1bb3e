/*
 * Trying GPUDirect: a checked message from a GPU's memory to the same GPU's, through the NIC that
 * is nearest to it.
 */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/weft/doctor/doctor.h"
#include "tools/weft/topo/runtime.h"

#define MAX_GPUS 64
/* Only an allocation of whole GPU pages is sure to be one that can be exported. */
#define BUFFER_BYTES (2 * WEFT_MIB)

struct gpu_survey {
	struct doctor *doctor;
	int seconds, count;
	char *pci_paths[MAX_GPUS]; /* NULL where sysfs does not have the GPU */
	int tries[MAX_GPUS];
	uint64_t give_up_at;
};

void doctor_find_gpu_runtime(struct doctor *doctor)
{
	char why[256];

	doctor->gpu = topo_find_runtime(why, sizeof(why));
}

static char *pci_path_of(const struct doctor *doctor, int gpu)
{
	char bus[16], link[PATH_MAX];

	if (!doctor->gpu->bus_id(gpu, bus))
		return NULL;
	for (char *at = bus; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	snprintf(link, sizeof(link), "%s/sys/bus/pci/devices/%s", doctor_sysfs_root(doctor), bus);
	return realpath(link, NULL);
}

/* A topology file overrules sysfs, as in virtual machines whose PCI tree is flat. */
static bool is_too_far(const struct gpu_survey *survey, int gpu, const struct weft_rail *rail)
{
	const struct weft_config *config = &survey->doctor->config;

	return survey->pci_paths[gpu] && rail->pci_path && !*config->topo_file &&
	       weft_pci_distance(survey->pci_paths[gpu], rail->pci_path) > config->gdr_level;
}

static void run_trial(const struct gpu_survey *survey, int device, struct doctor_gpu_trial trial,
		      const struct weft_range buffers[2])
{
	uint64_t deadline = weft_now() + (uint64_t)survey->seconds * WEFT_SEC;
	bool registers = doctor_is_gpudirect(trial.path) || trial.path == DOCTOR_GPU_TCP;
	struct doctor *doctor = survey->doctor;
	struct doctor_flow out, in;

	doctor_flow_open(&out, device, true);
	doctor_flow_open(&in, device, false);
	doctor_flow_use_gpu(&out, &buffers[0], registers);
	doctor_flow_use_gpu(&in, &buffers[1], registers);
	memcpy(out.handle, in.handle, sizeof(out.handle));
	/* If the send has failed, there is nothing to wait for. */
	while (!out.done || (*out.outcome.transport && !in.done)) {
		doctor_flow_step(&out);
		doctor_flow_step(&in);
		if (weft_now() >= deadline)
			doctor_flow_give_up(out.done ? &in : &out, DOCTOR_HUNG);
		usleep(1000);
	}
	trial.transfer =
		(struct doctor_transfer){ DOCTOR_LOOPBACK, doctor->own.nics[device],
					  doctor->own.nics[device], out.outcome, in.outcome };
	doctor_flow_close(&out);
	doctor_flow_close(&in);
	doctor->gpu_trials =
		doctor_grow(doctor->gpu_trials, doctor->gpu_trial_count + 1, sizeof(trial));
	doctor->gpu_trials[doctor->gpu_trial_count++] = trial;
}

/* Returns false, and tries nothing, if the GPU exports no dma-buf. */
static bool try_dmabuf(const struct gpu_survey *survey, int device, struct doctor_gpu_trial trial,
		       const struct weft_range buffers[2])
{
	struct weft_range exported[2] = { buffers[0], buffers[1] };
	struct weft_dmabuf dmabuf;
	char why[WEFT_WHY_BYTES];
	int count;

	for (count = 0; count < 2; count++) {
		if (weft_gdr_export_from(NULL, exported[count].data, BUFFER_BYTES, &dmabuf, why,
					 sizeof(why)))
			break;
		exported[count].dmabuf_fd = dmabuf.fd;
		exported[count].dmabuf_offset = dmabuf.offset;
	}
	trial.path = DOCTOR_GPU_DMABUF;
	if (count == 2)
		run_trial(survey, device, trial, exported);
	for (int i = 0; i < count; i++)
		close(exported[i].dmabuf_fd);
	return count == 2;
}

/* Where a port offers both, NCCL takes a dma-buf and the library peer memory, so both are tried. */
static void try_paths(const struct gpu_survey *survey, int gpu, int device,
		      const struct weft_range buffers[2])
{
	const struct weft_rail *rail = doctor_rail(device);
	struct doctor_gpu_trial trial = { .gpu = gpu, .too_far = is_too_far(survey, gpu, rail) };

	if (rail->transport->bit != WEFT_IB) {
		trial.path = rail->transport->bit == WEFT_TCP ? DOCTOR_GPU_TCP : DOCTOR_GPU_DPDK;
	} else if (survey->doctor->config.gdr_level == WEFT_PATH_LOC) {
		trial.path = DOCTOR_GPU_TURNED_OFF;
	} else {
		if (rail->dmabuf && try_dmabuf(survey, device, trial, buffers) &&
		    !rail->peer_memory)
			return;
		trial.path = rail->peer_memory ? DOCTOR_GPU_PEER_MEMORY
			     : rail->dmabuf    ? DOCTOR_GPU_NO_EXPORT
					       : DOCTOR_GPU_NOT_OFFERED;
	}
	run_trial(survey, device, trial, buffers);
}

static void try_on_current_gpu(const struct gpu_survey *survey, int gpu, int device)
{
	const struct weft_gpu_runtime *runtime = survey->doctor->gpu;
	struct weft_range buffers[2];
	int count;

	for (count = 0; count < 2; count++) {
		buffers[count] =
			(struct weft_range){ .len = BUFFER_BYTES, .gpu = true, .dmabuf_fd = -1 };
		if (runtime->allocate(BUFFER_BYTES, WEFT_MEMORY_APPLICATION, &buffers[count].data))
			break;
	}
	if (count == 2)
		try_paths(survey, gpu, device, buffers);
	else
		doctor_explain_untried_gpu(survey->doctor, gpu);
	while (count)
		runtime->release(buffers[--count].data);
}

/* A trial that fails can take seconds, and the other doctors do not wait for ever. */
static bool has_seen_enough(const struct gpu_survey *survey)
{
	const struct doctor *doctor = survey->doctor;

	for (size_t i = 0; i < doctor->gpu_trial_count; i++)
		if (!doctor_is_direct(&doctor->gpu_trials[i].transfer))
			return weft_now() >= survey->give_up_at;
	return false;
}

static void try_pair(struct gpu_survey *survey, int gpu, int device)
{
	const struct weft_gpu_runtime *runtime = survey->doctor->gpu;
	struct weft_gpu_guard guard;

	survey->tries[gpu]++;
	if (has_seen_enough(survey))
		return;
	if (runtime->enter(gpu, &guard)) {
		doctor_explain_untried_gpu(survey->doctor, gpu);
		return;
	}
	try_on_current_gpu(survey, gpu, device);
	runtime->leave(&guard);
}

/* A NIC that cannot carry host memory has been reported, and would say nothing about GPUs. */
static bool carries_host_memory(const struct doctor *doctor, int device)
{
	for (size_t i = 0; i < doctor->transfer_count; i++)
		if (!strcmp(doctor->transfers[i].from.name, doctor->own.nics[device].name))
			return doctor_is_direct(&doctor->transfers[i]);
	return false;
}

static int closeness(const struct gpu_survey *survey, int gpu, int device)
{
	return weft_pci_common_depth(survey->pci_paths[gpu], doctor_rail(device)->pci_path);
}

/* Among GPUs that are equally near, the one that has been tried least is chosen. */
static int nearest_gpu(const struct gpu_survey *survey, int device)
{
	int best = 0;

	for (int gpu = 1; gpu < survey->count; gpu++) {
		int nearer = closeness(survey, gpu, device) - closeness(survey, best, device);

		if (nearer > 0 || (!nearer && survey->tries[gpu] < survey->tries[best]))
			best = gpu;
	}
	return best;
}

/* Returns -1 if no NIC works. */
static int nearest_nic(const struct gpu_survey *survey, int gpu)
{
	int best = -1;

	for (int device = 0; device < (int)survey->doctor->own.nic_count; device++)
		if (carries_host_memory(survey->doctor, device) &&
		    (best < 0 || closeness(survey, gpu, device) > closeness(survey, gpu, best)))
			best = device;
	return best;
}

/* Every RDMA port and every GPU is tried at least once. Without RDMA one GPU stands for all. */
void doctor_try_gpus(struct doctor *doctor, int seconds)
{
	struct gpu_survey survey = { .doctor = doctor,
				     .seconds = seconds,
				     .give_up_at = weft_now() + (uint64_t)seconds * WEFT_SEC };

	if (!doctor->gpu)
		return;
	survey.count = WEFT_MIN(doctor->gpu->count(), doctor_rdma_ports(doctor) ? MAX_GPUS : 1);
	for (int gpu = 0; gpu < survey.count; gpu++)
		survey.pci_paths[gpu] = pci_path_of(doctor, gpu);
	for (int device = 0; device < doctor_rdma_ports(doctor); device++)
		if (carries_host_memory(doctor, device))
			try_pair(&survey, nearest_gpu(&survey, device), device);
	for (int gpu = 0; gpu < survey.count; gpu++) {
		int device = nearest_nic(&survey, gpu);

		if (!survey.tries[gpu] && device >= 0)
			try_pair(&survey, gpu, device);
		free(survey.pci_paths[gpu]);
	}
}
