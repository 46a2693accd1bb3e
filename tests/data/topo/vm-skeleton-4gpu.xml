<!--
  A cloud's description of a virtual machine. It has only PCI elements, under switches with made-
  up bus ids, and leaves the GPUs and NICs in them to detection.
-->
<system version="1">
  <cpu numaid="0" affinity="00000000,ffffffff" arch="x86_64" vendor="GenuineIntel">
    <pci busid="fffe:00:01.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="00a0:00:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
      <pci busid="00b0:00:00.0" class="0x020700" link_speed="16 GT/s" link_width="16"/>
    </pci>
    <pci busid="fffe:00:02.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="00a1:00:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
      <pci busid="00b1:00:00.0" class="0x020700" link_speed="16 GT/s" link_width="16"/>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="ffffffff,00000000" arch="x86_64" vendor="GenuineIntel">
    <pci busid="fffe:00:03.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="00a2:00:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
      <pci busid="00b2:00:00.0" class="0x020700" link_speed="16 GT/s" link_width="16"/>
    </pci>
    <pci busid="fffe:00:04.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="00a3:00:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
      <pci busid="00b3:00:00.0" class="0x020700" link_speed="16 GT/s" link_width="16"/>
    </pci>
  </cpu>
</system>
