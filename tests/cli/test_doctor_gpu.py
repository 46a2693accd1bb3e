"""`weft doctor` with the memory of simulated GPUs, which the CPU cannot touch."""

import json

from common import SIMULATED
from test_doctor import PCI, Sysfs


class GpuMemory(Sysfs):
    def setUp(self):
        super().setUp()
        self.command = self.weft_with_simulated_gpu()

    def trials(self, adapters, **options):
        """Returns each trial's GPU, its NIC, how its memory went, and what carried it."""
        settings = self.simulate(adapters, "libcuda.so.9", "libhsa-runtime64.so.9") | {
            "SIM_ROOT": self.folder,
            "SIM_GPU_CALL": "hsa_amd_portable_export_dmabuf",
            "NCCL_IB_DISABLE": None if adapters else "1",
            "CUDA_VISIBLE_DEVICES": "0",
            "LD_LIBRARY_PATH": SIMULATED,
        }
        result = self.run_program(self.command, "doctor", "--json", **settings | options)
        self.report = json.loads(result.stdout)
        return [
            f"{row['gpu']} {row['from']} {row['path']} {(row['carried_by'] or {}).get('transport')}"
            for row in self.report["gpu_transfers"]
        ]

    def test_each_path_is_named_and_every_gpu_and_port_is_tried(self):
        self.assertEqual(
            self.trials("dp", CUDA_VISIBLE_DEVICES="0,1,2"),
            ["0 sim0 dmabuf ib", "1 sim1 host_copies ib", "2 sim0 dmabuf ib"],
        )
        self.assert_finding("ok", "gpudirect", "by dma-buf: GPU 0 with sim0, GPU 2 with sim0")
        self.assert_finding(
            "warning",
            "gpudirect",
            "through host memory, .* nor dma-buf: GPU 1 with sim1",
            "peermem",
        )
        self.assertEqual(len(self.alarms()), 1)

    def test_peer_memory_is_tried_beside_dma_buf(self):
        self.assertEqual(
            self.trials("dp", TEST_PEER_MEMORY="1"),
            ["0 sim0 dmabuf ib", "0 sim0 peer_memory ib", "0 sim1 peer_memory ib"],
        )
        self.assert_finding("ok", "gpudirect", "by peer memory: GPU 0 with sim0, GPU 0 with sim1")
        self.assertEqual(self.alarms(), [])

    def test_copies_through_the_host_have_their_cause(self):
        self.assertEqual(self.trials("d", SIM_GPU_CALL=None), ["0 sim0 host_copies ib"])
        self.assert_finding("warning", "gpudirect", "GPU exports no dma-buf", "open kernel")
        self.assertEqual(self.trials("d", NCCL_NET_GDR_LEVEL="LOC"), ["0 sim0 host_copies ib"])
        self.assert_finding("note", "gpudirect", "NCCL_NET_GDR_LEVEL is LOC", "Unset")

    def test_tcp_carries_it_and_the_bytes_are_checked(self):
        self.assertEqual(self.trials("", CUDA_VISIBLE_DEVICES="0,1"), ["0 lo host_copies tcp"])
        self.assert_finding("note", "gpudirect", "intact, by TCP in copies .*: GPU 0 with lo")
        self.assertEqual(self.trials("", TEST_STUCK_BYTE="1000", status=1), ["0 lo None None"])
        self.assert_finding("failure", "gpudirect", "GPU 0 with lo, .* corrupt")

    def test_a_port_that_only_offers_gpudirect_fails(self):
        self.assertEqual(self.trials("rvf", status=1), [f"0 sim{n} None None" for n in range(3)])
        self.assert_finding("failure", "gpudirect", "sim0, .* cannot register", "DMABUF_ENABLE=0")
        self.assert_finding("failure", "gpudirect", "sim1, .* corrupt", "ACS")
        self.assert_finding("failure", "gpudirect", "sim2, .* could not reach", "IOMMU")

    def test_a_drop_to_tcp_is_not_called_direct(self):
        self.assertEqual(self.trials("n", status=1), ["0 sim0 host_copies tcp"])
        self.assertEqual(self.report["gpu_transfers"][0]["asked"], "dmabuf")
        self.assert_finding(
            "failure", "gpudirect", "by dma-buf, data went by TCP.* no route", "ping"
        )

    def test_each_port_gets_its_nearest_gpu_and_a_distant_one_fails_no_job(self):
        other = PCI.replace("pci0000:00", "pci0000:80")
        self.add_pci_gpu(f"{other}/0000:02:00.0/0000:00:00.0")
        self.add_pci_gpu(f"{PCI}/0000:02:00.0/0000:01:00.0")
        for number, folder in enumerate((PCI, other, "sys/devices/pci0000:c0", "sys/devices/pci1")):
            self.add_pci_port(f"sim{number}", f"{folder}/0000:02:01.0/0000:0{number}:00.0")
        self.assertEqual(
            self.trials("dddr", CUDA_VISIBLE_DEVICES="0,1"),
            ["1 sim0 dmabuf ib", "0 sim1 dmabuf ib", "0 sim2 dmabuf ib", "1 sim3 None None"],
        )
        self.assert_finding("note", "gpudirect", "no PCIe switch: GPU 0 with sim2", "weft topo")
        self.assert_finding("warning", "gpudirect", "GPU 1 with sim3, .* cannot register")

    def test_a_full_gpu_is_not_passed(self):
        self.assertEqual(self.trials("d", TEST_GPU_FULL="1"), [])
        self.assert_finding("warning", "gpudirect", "GPU 0 gave no memory to try: .*Malloc")
