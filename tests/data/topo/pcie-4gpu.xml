<!--
  Four GPUs with no NVLink, two under a PCIe switch on each socket. The only NIC is an Ethernet
  card on the first socket's root complex.
-->
<system version="1">
  <cpu numaid="0" affinity="00000000,ffffffff" arch="x86_64" vendor="GenuineIntel">
    <pci busid="0000:20:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:22:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="89" rank="0" gdr="1"/>
      </pci>
      <pci busid="0000:23:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="89" rank="1" gdr="1"/>
      </pci>
    </pci>
    <pci busid="0000:08:00.0" class="0x020000" link_speed="16.0 GT/s PCIe" link_width="8">
      <nic>
        <net name="eth0" dev="0" speed="100000" port="1" gdr="0"/>
      </nic>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="ffffffff,00000000" arch="x86_64" vendor="GenuineIntel">
    <pci busid="0000:50:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:52:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="2" sm="89" rank="2" gdr="1"/>
      </pci>
      <pci busid="0000:53:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="3" sm="89" rank="3" gdr="1"/>
      </pci>
    </pci>
  </cpu>
</system>
