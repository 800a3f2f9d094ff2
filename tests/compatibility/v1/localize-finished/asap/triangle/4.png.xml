<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="triangle" Color="#ffd500">
      <Coordinates>
        <Coordinate Order="0" X="114.858" Y="49.286" />
        <Coordinate Order="1" X="117.0" Y="48.858" />
        <Coordinate Order="2" X="118.285" Y="51.0" />
        <Coordinate Order="3" X="119.571" Y="51.429" />
        <Coordinate Order="4" X="121.286" Y="48.858" />
        <Coordinate Order="5" X="122.571" Y="50.143" />
        <Coordinate Order="6" X="121.713" Y="51.0" />
        <Coordinate Order="7" X="121.713" Y="52.714" />
        <Coordinate Order="8" X="123.857" Y="53.144" />
        <Coordinate Order="9" X="126.856" Y="55.286" />
        <Coordinate Order="10" X="126.856" Y="58.714" />
        <Coordinate Order="11" X="129.428" Y="61.286" />
        <Coordinate Order="12" X="128.571" Y="64.714" />
        <Coordinate Order="13" X="131.142" Y="66.429" />
        <Coordinate Order="14" X="131.142" Y="70.714" />
        <Coordinate Order="15" X="133.286" Y="72.858" />
        <Coordinate Order="16" X="135.0" Y="72.858" />
        <Coordinate Order="17" X="137.142" Y="75.857" />
        <Coordinate Order="18" X="137.142" Y="77.571" />
        <Coordinate Order="19" X="138.856" Y="80.143" />
        <Coordinate Order="20" X="138.856" Y="83.571" />
        <Coordinate Order="21" X="140.571" Y="85.286" />
        <Coordinate Order="22" X="140.571" Y="88.714" />
        <Coordinate Order="23" X="143.142" Y="90.429" />
        <Coordinate Order="24" X="143.142" Y="94.714" />
        <Coordinate Order="25" X="144.429" Y="96.001" />
        <Coordinate Order="26" X="147.857" Y="96.858" />
        <Coordinate Order="27" X="149.142" Y="98.143" />
        <Coordinate Order="28" X="149.142" Y="101.571" />
        <Coordinate Order="29" X="150.856" Y="103.286" />
        <Coordinate Order="30" X="151.713" Y="111.857" />
        <Coordinate Order="31" X="149.142" Y="115.286" />
        <Coordinate Order="32" X="148.714" Y="118.285" />
        <Coordinate Order="33" X="147.857" Y="118.285" />
        <Coordinate Order="34" X="147.429" Y="117.0" />
        <Coordinate Order="35" X="145.286" Y="114.856" />
        <Coordinate Order="36" X="143.999" Y="116.143" />
        <Coordinate Order="37" X="143.999" Y="117.0" />
        <Coordinate Order="38" X="142.714" Y="118.285" />
        <Coordinate Order="39" X="141.857" Y="118.285" />
        <Coordinate Order="40" X="139.286" Y="115.713" />
        <Coordinate Order="41" X="136.714" Y="116.571" />
        <Coordinate Order="42" X="133.286" Y="113.999" />
        <Coordinate Order="43" X="131.571" Y="113.999" />
        <Coordinate Order="44" X="130.714" Y="114.856" />
        <Coordinate Order="45" X="129.857" Y="113.999" />
        <Coordinate Order="46" X="113.571" Y="113.999" />
        <Coordinate Order="47" X="112.714" Y="114.856" />
        <Coordinate Order="48" X="111.0" Y="113.999" />
        <Coordinate Order="49" X="108.429" Y="113.999" />
        <Coordinate Order="50" X="106.714" Y="115.713" />
        <Coordinate Order="51" X="103.286" Y="114.856" />
        <Coordinate Order="52" X="100.714" Y="118.285" />
        <Coordinate Order="53" X="99.857" Y="118.285" />
        <Coordinate Order="54" X="98.572" Y="117.0" />
        <Coordinate Order="55" X="98.572" Y="116.143" />
        <Coordinate Order="56" X="97.286" Y="114.856" />
        <Coordinate Order="57" X="94.714" Y="118.285" />
        <Coordinate Order="58" X="89.144" Y="112.714" />
        <Coordinate Order="59" X="89.144" Y="109.286" />
        <Coordinate Order="60" X="86.572" Y="104.143" />
        <Coordinate Order="61" X="90.001" Y="101.571" />
        <Coordinate Order="62" X="90.858" Y="91.286" />
        <Coordinate Order="63" X="94.714" Y="90.858" />
        <Coordinate Order="64" X="96.001" Y="89.571" />
        <Coordinate Order="65" X="96.858" Y="81.0" />
        <Coordinate Order="66" X="97.715" Y="79.286" />
        <Coordinate Order="67" X="100.714" Y="78.858" />
        <Coordinate Order="68" X="102.858" Y="76.714" />
        <Coordinate Order="69" X="102.858" Y="73.286" />
        <Coordinate Order="70" X="104.143" Y="72.001" />
        <Coordinate Order="71" X="107.144" Y="71.571" />
        <Coordinate Order="72" X="108.001" Y="69.857" />
        <Coordinate Order="73" X="108.001" Y="66.429" />
        <Coordinate Order="74" X="108.858" Y="65.571" />
        <Coordinate Order="75" X="108.858" Y="60.429" />
        <Coordinate Order="76" X="111.429" Y="58.714" />
        <Coordinate Order="77" X="111.429" Y="56.143" />
        <Coordinate Order="78" X="114.858" Y="52.714" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="triangle" PartOfGroup="None" Color="#ffd500">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
