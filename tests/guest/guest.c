#include "tests/guest/guest.h"

uint64_t bytes_sent_by(const char *port)
{
	char text[32];

	MUST(weft_text_read(text, sizeof(text), "/sys/class/net/%s/statistics/tx_bytes", port));
	return strtoull(text, NULL, 10);
}

void guest_start(struct job *job, const char *settings)
{
	setenv("NCCL_IB_HCA", "rxe_a", 1);
	unsetenv("TEST_SEND_DEVICE");
	unsetenv("TEST_RECV_DEVICE");
	job_start(job, settings);
}

void guest_check_interfaces(struct job *job, unsigned interfaces)
{
	static const char *const names[] = { "a0", "a1", "lo" };
	uint64_t before[3];

	job_move(job, MIB);
	for (int i = 0; i < 3; i++)
		before[i] = bytes_sent_by(names[i]);
	job_move(job, 2 * MIB);
	for (int i = 0; i < 3; i++) {
		if (!(interfaces & (1u << i)))
			continue;
		UNTIL(bytes_sent_by(names[i]) > before[i] + MIB / 2)
			job_move(job, MIB / 2);
	}
	for (int i = 0; i < 3; i++)
		if (!(interfaces & (1u << i)))
			MUST(bytes_sent_by(names[i]) < before[i] + 100 * KIB);
}

void guest_restore(void)
{
	static const char *const ports[] = { "a0", "a1", "b0", "b1" };

	job_shell(NULL,
		  "for port in a0 a1 b0 b1 lo; do echo qdisc del dev $port root; "
		  "echo qdisc del dev $port clsact; done | tc -force -batch - 2>/dev/null || true; "
		  "{ for port in a0 a1 b0 b1; do echo link set $port up; done; "
		  "echo address replace 10.77.0.1/24 dev a0; "
		  "echo address replace 10.77.0.2/24 dev b0; } | ip -batch -");
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(ports); i++) {
		char state[32] = "";

		UNTIL(weft_text_read(state, sizeof(state),
				     "/sys/class/infiniband/rxe_%s/ports/1/state", ports[i]) &&
		      strstr(state, "ACTIVE"))
			usleep(10000);
	}
}
