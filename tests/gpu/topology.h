/* Building a topology in NCCL's XML. The simulated GPU n has the bus id 0000:0n:00.0. */
#ifndef WEFT_TESTS_GPU_TOPOLOGY_H
#define WEFT_TESTS_GPU_TOPOLOGY_H

#define NET(name, bus) "<pci busid='ffff:" bus ":00.0'><nic><net name='" name "'/></nic></pci>"
#define NVLINK(to) "<nvlink target='0000:0" #to ":00.0' count='4' tclass='0x030200'/>"
#define GPU(n, attributes, links)                                                                  \
	"<pci busid='0000:0" #n ":00.0'><gpu " attributes ">" links "</gpu></pci>"
#define PCI_SWITCH(bus, inside) "<pci busid='ffff:" bus ":00.0'>" inside "</pci>"
#define HOST(attributes, inside)                                                                   \
	"<system version='1'><cpu numaid='0' " attributes ">" inside "</cpu></system>"

#endif
