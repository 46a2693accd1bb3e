<!--
  Eight GPUs in a hybrid cube mesh: two fully connected sets of four, with a link from each GPU to
  its twin in the other set. The other pairs are two NVLinks apart. Two GPUs share each PCIe
  switch and its NIC.
-->
<system version="1">
  <cpu numaid="0" affinity="00000000,ffffffff" arch="x86_64" vendor="GenuineIntel">
    <pci busid="0000:20:00.0" class="0x060400" link_speed="8.0 GT/s PCIe" link_width="16">
      <pci busid="0000:22:00.0" class="0x030200" link_speed="8.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="70" rank="0" gdr="1">
          <nvlink target="0000:23:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:52:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:53:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:82:00.0" count="2" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:23:00.0" class="0x030200" link_speed="8.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="70" rank="1" gdr="1">
          <nvlink target="0000:22:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:52:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:53:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:83:00.0" count="2" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:26:00.0" class="0x020700" link_speed="8.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_0" dev="0" speed="100000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:50:00.0" class="0x060400" link_speed="8.0 GT/s PCIe" link_width="16">
      <pci busid="0000:52:00.0" class="0x030200" link_speed="8.0 GT/s PCIe" link_width="16">
        <gpu dev="2" sm="70" rank="2" gdr="1">
          <nvlink target="0000:22:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:23:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:53:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:b2:00.0" count="2" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:53:00.0" class="0x030200" link_speed="8.0 GT/s PCIe" link_width="16">
        <gpu dev="3" sm="70" rank="3" gdr="1">
          <nvlink target="0000:22:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:23:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:52:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:b3:00.0" count="2" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:56:00.0" class="0x020700" link_speed="8.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_1" dev="1" speed="100000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="ffffffff,00000000" arch="x86_64" vendor="GenuineIntel">
    <pci busid="0000:80:00.0" class="0x060400" link_speed="8.0 GT/s PCIe" link_width="16">
      <pci busid="0000:82:00.0" class="0x030200" link_speed="8.0 GT/s PCIe" link_width="16">
        <gpu dev="4" sm="70" rank="4" gdr="1">
          <nvlink target="0000:22:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:83:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:b2:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:b3:00.0" count="2" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:83:00.0" class="0x030200" link_speed="8.0 GT/s PCIe" link_width="16">
        <gpu dev="5" sm="70" rank="5" gdr="1">
          <nvlink target="0000:23:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:82:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:b2:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:b3:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:86:00.0" class="0x020700" link_speed="8.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_2" dev="2" speed="100000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:b0:00.0" class="0x060400" link_speed="8.0 GT/s PCIe" link_width="16">
      <pci busid="0000:b2:00.0" class="0x030200" link_speed="8.0 GT/s PCIe" link_width="16">
        <gpu dev="6" sm="70" rank="6" gdr="1">
          <nvlink target="0000:52:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:82:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:83:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:b3:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:b3:00.0" class="0x030200" link_speed="8.0 GT/s PCIe" link_width="16">
        <gpu dev="7" sm="70" rank="7" gdr="1">
          <nvlink target="0000:53:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:82:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:83:00.0" count="1" tclass="0x030200"/>
          <nvlink target="0000:b2:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:b6:00.0" class="0x020700" link_speed="8.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_3" dev="3" speed="100000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
</system>
