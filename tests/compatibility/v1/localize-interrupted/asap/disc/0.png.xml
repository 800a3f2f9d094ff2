<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="disc" Color="#56c4f5">
      <Coordinates>
        <Coordinate Order="0" X="113.144" Y="78.429" />
        <Coordinate Order="1" X="123.857" Y="78.001" />
        <Coordinate Order="2" X="124.714" Y="78.858" />
        <Coordinate Order="3" X="128.143" Y="78.858" />
        <Coordinate Order="4" X="130.285" Y="81.0" />
        <Coordinate Order="5" X="130.285" Y="82.714" />
        <Coordinate Order="6" X="131.571" Y="84.001" />
        <Coordinate Order="7" X="133.286" Y="84.858" />
        <Coordinate Order="8" X="135.857" Y="84.858" />
        <Coordinate Order="9" X="137.142" Y="86.143" />
        <Coordinate Order="10" X="137.142" Y="87.857" />
        <Coordinate Order="11" X="138.429" Y="90.001" />
        <Coordinate Order="12" X="141.0" Y="90.001" />
        <Coordinate Order="13" X="141.857" Y="90.858" />
        <Coordinate Order="14" X="147.857" Y="90.858" />
        <Coordinate Order="15" X="149.142" Y="92.143" />
        <Coordinate Order="16" X="149.999" Y="100.714" />
        <Coordinate Order="17" X="151.286" Y="102.001" />
        <Coordinate Order="18" X="155.142" Y="103.286" />
        <Coordinate Order="19" X="155.142" Y="106.714" />
        <Coordinate Order="20" X="156.429" Y="108.001" />
        <Coordinate Order="21" X="160.285" Y="109.286" />
        <Coordinate Order="22" X="161.142" Y="111.0" />
        <Coordinate Order="23" X="161.142" Y="113.571" />
        <Coordinate Order="24" X="162.856" Y="115.286" />
        <Coordinate Order="25" X="162.856" Y="118.714" />
        <Coordinate Order="26" X="164.571" Y="121.286" />
        <Coordinate Order="27" X="164.571" Y="123.857" />
        <Coordinate Order="28" X="161.999" Y="129.0" />
        <Coordinate Order="29" X="161.142" Y="137.571" />
        <Coordinate Order="30" X="159.857" Y="138.856" />
        <Coordinate Order="31" X="159.0" Y="137.999" />
        <Coordinate Order="32" X="157.286" Y="137.999" />
        <Coordinate Order="33" X="155.999" Y="139.286" />
        <Coordinate Order="34" X="155.142" Y="147.857" />
        <Coordinate Order="35" X="153.857" Y="149.142" />
        <Coordinate Order="36" X="152.143" Y="149.142" />
        <Coordinate Order="37" X="149.999" Y="150.429" />
        <Coordinate Order="38" X="149.142" Y="152.143" />
        <Coordinate Order="39" X="149.142" Y="154.714" />
        <Coordinate Order="40" X="147.857" Y="155.999" />
        <Coordinate Order="41" X="147.0" Y="155.142" />
        <Coordinate Order="42" X="144.429" Y="155.999" />
        <Coordinate Order="43" X="141.0" Y="160.285" />
        <Coordinate Order="44" X="138.429" Y="161.142" />
        <Coordinate Order="45" X="136.714" Y="162.856" />
        <Coordinate Order="46" X="133.286" Y="161.999" />
        <Coordinate Order="47" X="129.857" Y="165.428" />
        <Coordinate Order="48" X="128.143" Y="163.713" />
        <Coordinate Order="49" X="127.286" Y="163.713" />
        <Coordinate Order="50" X="124.714" Y="167.142" />
        <Coordinate Order="51" X="122.143" Y="167.142" />
        <Coordinate Order="52" X="121.286" Y="166.285" />
        <Coordinate Order="53" X="120.429" Y="167.142" />
        <Coordinate Order="54" X="103.286" Y="167.142" />
        <Coordinate Order="55" X="101.571" Y="162.856" />
        <Coordinate Order="56" X="99.857" Y="161.999" />
        <Coordinate Order="57" X="97.286" Y="161.999" />
        <Coordinate Order="58" X="96.429" Y="161.142" />
        <Coordinate Order="59" X="92.143" Y="161.142" />
        <Coordinate Order="60" X="90.858" Y="159.857" />
        <Coordinate Order="61" X="90.858" Y="157.286" />
        <Coordinate Order="62" X="86.572" Y="153.857" />
        <Coordinate Order="63" X="86.572" Y="153.0" />
        <Coordinate Order="64" X="84.429" Y="150.856" />
        <Coordinate Order="65" X="82.714" Y="149.999" />
        <Coordinate Order="66" X="80.143" Y="149.999" />
        <Coordinate Order="67" X="78.858" Y="148.714" />
        <Coordinate Order="68" X="77.144" Y="138.429" />
        <Coordinate Order="69" X="75.857" Y="137.142" />
        <Coordinate Order="70" X="74.143" Y="137.142" />
        <Coordinate Order="71" X="72.858" Y="135.0" />
        <Coordinate Order="72" X="72.858" Y="115.286" />
        <Coordinate Order="73" X="73.715" Y="114.429" />
        <Coordinate Order="74" X="73.715" Y="111.0" />
        <Coordinate Order="75" X="72.858" Y="109.286" />
        <Coordinate Order="76" X="77.144" Y="108.429" />
        <Coordinate Order="77" X="77.144" Y="103.286" />
        <Coordinate Order="78" X="78.858" Y="101.571" />
        <Coordinate Order="79" X="78.858" Y="97.286" />
        <Coordinate Order="80" X="81.0" Y="96.858" />
        <Coordinate Order="81" X="82.714" Y="97.715" />
        <Coordinate Order="82" X="84.858" Y="95.571" />
        <Coordinate Order="83" X="85.286" Y="91.715" />
        <Coordinate Order="84" X="86.143" Y="90.858" />
        <Coordinate Order="85" X="89.571" Y="90.858" />
        <Coordinate Order="86" X="90.858" Y="89.571" />
        <Coordinate Order="87" X="91.286" Y="84.858" />
        <Coordinate Order="88" X="92.143" Y="84.858" />
        <Coordinate Order="89" X="93.857" Y="87.429" />
        <Coordinate Order="90" X="94.714" Y="87.429" />
        <Coordinate Order="91" X="96.429" Y="84.858" />
        <Coordinate Order="92" X="101.571" Y="84.858" />
        <Coordinate Order="93" X="103.715" Y="82.714" />
        <Coordinate Order="94" X="104.143" Y="79.715" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="disc" PartOfGroup="None" Color="#56c4f5">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
