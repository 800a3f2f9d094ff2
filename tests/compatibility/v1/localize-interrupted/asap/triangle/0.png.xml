<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="triangle" Color="#ffd500">
      <Coordinates>
        <Coordinate Order="0" X="96.858" Y="121.286" />
        <Coordinate Order="1" X="99.0" Y="120.858" />
        <Coordinate Order="2" X="102.429" Y="126.001" />
        <Coordinate Order="3" X="106.714" Y="126.858" />
        <Coordinate Order="4" X="107.142" Y="131.571" />
        <Coordinate Order="5" X="111.428" Y="133.286" />
        <Coordinate Order="6" X="113.142" Y="136.714" />
        <Coordinate Order="7" X="113.142" Y="138.429" />
        <Coordinate Order="8" X="113.999" Y="139.286" />
        <Coordinate Order="9" X="113.999" Y="141.857" />
        <Coordinate Order="10" X="116.571" Y="145.286" />
        <Coordinate Order="11" X="116.571" Y="148.714" />
        <Coordinate Order="12" X="119.142" Y="151.286" />
        <Coordinate Order="13" X="119.142" Y="154.714" />
        <Coordinate Order="14" X="120.429" Y="156.001" />
        <Coordinate Order="15" X="123.0" Y="156.858" />
        <Coordinate Order="16" X="125.142" Y="159.0" />
        <Coordinate Order="17" X="125.142" Y="161.571" />
        <Coordinate Order="18" X="126.856" Y="163.286" />
        <Coordinate Order="19" X="126.856" Y="166.714" />
        <Coordinate Order="20" X="129.428" Y="169.286" />
        <Coordinate Order="21" X="129.428" Y="172.714" />
        <Coordinate Order="22" X="131.142" Y="175.286" />
        <Coordinate Order="23" X="131.142" Y="180.429" />
        <Coordinate Order="24" X="132.856" Y="182.143" />
        <Coordinate Order="25" X="131.999" Y="183.0" />
        <Coordinate Order="26" X="131.999" Y="186.429" />
        <Coordinate Order="27" X="132.856" Y="187.286" />
        <Coordinate Order="28" X="132.856" Y="189.0" />
        <Coordinate Order="29" X="135.428" Y="189.857" />
        <Coordinate Order="30" X="135.0" Y="191.999" />
        <Coordinate Order="31" X="123.857" Y="191.999" />
        <Coordinate Order="32" X="123.429" Y="189.0" />
        <Coordinate Order="33" X="124.287" Y="188.143" />
        <Coordinate Order="34" X="119.144" Y="183.857" />
        <Coordinate Order="35" X="119.144" Y="181.286" />
        <Coordinate Order="36" X="117.857" Y="180.856" />
        <Coordinate Order="37" X="117.0" Y="181.713" />
        <Coordinate Order="38" X="115.286" Y="181.713" />
        <Coordinate Order="39" X="111.857" Y="179.142" />
        <Coordinate Order="40" X="90.429" Y="179.142" />
        <Coordinate Order="41" X="89.571" Y="179.999" />
        <Coordinate Order="42" X="83.571" Y="179.999" />
        <Coordinate Order="43" X="81.0" Y="181.713" />
        <Coordinate Order="44" X="79.286" Y="181.713" />
        <Coordinate Order="45" X="76.714" Y="186.856" />
        <Coordinate Order="46" X="73.286" Y="185.999" />
        <Coordinate Order="47" X="71.142" Y="188.143" />
        <Coordinate Order="48" X="71.999" Y="189.0" />
        <Coordinate Order="49" X="71.571" Y="191.999" />
        <Coordinate Order="50" X="66.858" Y="191.571" />
        <Coordinate Order="51" X="66.858" Y="185.571" />
        <Coordinate Order="52" X="66.001" Y="184.714" />
        <Coordinate Order="53" X="66.001" Y="174.429" />
        <Coordinate Order="54" X="66.858" Y="173.571" />
        <Coordinate Order="55" X="66.858" Y="169.286" />
        <Coordinate Order="56" X="71.571" Y="168.858" />
        <Coordinate Order="57" X="72.858" Y="166.714" />
        <Coordinate Order="58" X="72.858" Y="163.286" />
        <Coordinate Order="59" X="74.143" Y="162.001" />
        <Coordinate Order="60" X="77.144" Y="161.571" />
        <Coordinate Order="61" X="78.001" Y="159.857" />
        <Coordinate Order="62" X="77.144" Y="158.143" />
        <Coordinate Order="63" X="78.001" Y="157.286" />
        <Coordinate Order="64" X="78.001" Y="151.286" />
        <Coordinate Order="65" X="80.143" Y="149.144" />
        <Coordinate Order="66" X="83.144" Y="148.714" />
        <Coordinate Order="67" X="84.001" Y="144.429" />
        <Coordinate Order="68" X="84.858" Y="143.571" />
        <Coordinate Order="69" X="84.858" Y="140.143" />
        <Coordinate Order="70" X="86.143" Y="138.858" />
        <Coordinate Order="71" X="87.857" Y="138.858" />
        <Coordinate Order="72" X="90.001" Y="136.714" />
        <Coordinate Order="73" X="90.001" Y="131.571" />
        <Coordinate Order="74" X="90.858" Y="130.714" />
        <Coordinate Order="75" X="90.001" Y="128.143" />
        <Coordinate Order="76" X="92.143" Y="126.001" />
        <Coordinate Order="77" X="93.857" Y="126.858" />
        <Coordinate Order="78" X="96.001" Y="125.571" />
        <Coordinate Order="79" X="96.858" Y="124.714" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="triangle" PartOfGroup="None" Color="#ffd500">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
