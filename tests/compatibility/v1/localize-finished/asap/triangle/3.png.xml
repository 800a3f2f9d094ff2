<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="triangle" Color="#ffd500">
      <Coordinates>
        <Coordinate Order="0" X="64.287" Y="103.286" />
        <Coordinate Order="1" X="69.0" Y="102.858" />
        <Coordinate Order="2" X="70.285" Y="104.143" />
        <Coordinate Order="3" X="70.285" Y="106.714" />
        <Coordinate Order="4" X="72.429" Y="108.858" />
        <Coordinate Order="5" X="74.143" Y="108.858" />
        <Coordinate Order="6" X="75.428" Y="110.143" />
        <Coordinate Order="7" X="77.999" Y="115.286" />
        <Coordinate Order="8" X="77.999" Y="118.714" />
        <Coordinate Order="9" X="80.571" Y="121.286" />
        <Coordinate Order="10" X="80.571" Y="123.0" />
        <Coordinate Order="11" X="79.713" Y="123.857" />
        <Coordinate Order="12" X="80.571" Y="125.571" />
        <Coordinate Order="13" X="83.142" Y="127.286" />
        <Coordinate Order="14" X="83.142" Y="131.571" />
        <Coordinate Order="15" X="85.713" Y="133.286" />
        <Coordinate Order="16" X="84.856" Y="136.714" />
        <Coordinate Order="17" X="89.142" Y="138.429" />
        <Coordinate Order="18" X="89.142" Y="142.714" />
        <Coordinate Order="19" X="90.856" Y="145.286" />
        <Coordinate Order="20" X="90.856" Y="148.714" />
        <Coordinate Order="21" X="92.143" Y="150.001" />
        <Coordinate Order="22" X="95.142" Y="151.286" />
        <Coordinate Order="23" X="95.142" Y="154.714" />
        <Coordinate Order="24" X="97.286" Y="156.858" />
        <Coordinate Order="25" X="99.0" Y="156.858" />
        <Coordinate Order="26" X="101.142" Y="160.714" />
        <Coordinate Order="27" X="101.142" Y="162.429" />
        <Coordinate Order="28" X="101.999" Y="163.286" />
        <Coordinate Order="29" X="101.999" Y="167.571" />
        <Coordinate Order="30" X="102.856" Y="168.429" />
        <Coordinate Order="31" X="102.856" Y="172.714" />
        <Coordinate Order="32" X="101.142" Y="174.429" />
        <Coordinate Order="33" X="100.714" Y="176.571" />
        <Coordinate Order="34" X="99.857" Y="176.571" />
        <Coordinate Order="35" X="98.143" Y="174.856" />
        <Coordinate Order="36" X="96.429" Y="174.856" />
        <Coordinate Order="37" X="94.714" Y="176.571" />
        <Coordinate Order="38" X="93.857" Y="176.571" />
        <Coordinate Order="39" X="92.143" Y="174.856" />
        <Coordinate Order="40" X="90.429" Y="174.856" />
        <Coordinate Order="41" X="88.714" Y="176.571" />
        <Coordinate Order="42" X="87.0" Y="174.856" />
        <Coordinate Order="43" X="84.429" Y="174.856" />
        <Coordinate Order="44" X="82.714" Y="176.571" />
        <Coordinate Order="45" X="81.857" Y="176.571" />
        <Coordinate Order="46" X="80.143" Y="174.856" />
        <Coordinate Order="47" X="75.857" Y="175.713" />
        <Coordinate Order="48" X="73.286" Y="173.999" />
        <Coordinate Order="49" X="72.429" Y="174.856" />
        <Coordinate Order="50" X="69.857" Y="174.856" />
        <Coordinate Order="51" X="69.0" Y="173.999" />
        <Coordinate Order="52" X="58.714" Y="173.999" />
        <Coordinate Order="53" X="57.857" Y="173.142" />
        <Coordinate Order="54" X="54.429" Y="173.142" />
        <Coordinate Order="55" X="53.571" Y="173.999" />
        <Coordinate Order="56" X="47.571" Y="173.999" />
        <Coordinate Order="57" X="46.714" Y="174.856" />
        <Coordinate Order="58" X="43.286" Y="173.999" />
        <Coordinate Order="59" X="41.571" Y="174.856" />
        <Coordinate Order="60" X="40.714" Y="176.571" />
        <Coordinate Order="61" X="39.0" Y="174.856" />
        <Coordinate Order="62" X="33.0" Y="174.856" />
        <Coordinate Order="63" X="30.858" Y="173.571" />
        <Coordinate Order="64" X="30.858" Y="163.286" />
        <Coordinate Order="65" X="32.143" Y="162.001" />
        <Coordinate Order="66" X="34.714" Y="162.001" />
        <Coordinate Order="67" X="36.001" Y="160.714" />
        <Coordinate Order="68" X="36.858" Y="152.143" />
        <Coordinate Order="69" X="38.143" Y="150.858" />
        <Coordinate Order="70" X="40.714" Y="150.858" />
        <Coordinate Order="71" X="42.858" Y="148.714" />
        <Coordinate Order="72" X="42.858" Y="144.429" />
        <Coordinate Order="73" X="45.857" Y="144.001" />
        <Coordinate Order="74" X="47.144" Y="142.714" />
        <Coordinate Order="75" X="47.144" Y="141.0" />
        <Coordinate Order="76" X="48.858" Y="137.571" />
        <Coordinate Order="77" X="48.858" Y="132.429" />
        <Coordinate Order="78" X="51.429" Y="129.857" />
        <Coordinate Order="79" X="50.572" Y="128.143" />
        <Coordinate Order="80" X="54.001" Y="125.571" />
        <Coordinate Order="81" X="54.001" Y="119.571" />
        <Coordinate Order="82" X="54.858" Y="118.714" />
        <Coordinate Order="83" X="54.858" Y="114.429" />
        <Coordinate Order="84" X="58.714" Y="114.001" />
        <Coordinate Order="85" X="60.001" Y="112.714" />
        <Coordinate Order="86" X="60.001" Y="109.286" />
        <Coordinate Order="87" X="63.429" Y="106.714" />
        <Coordinate Order="88" X="63.429" Y="104.143" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="triangle" PartOfGroup="None" Color="#ffd500">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
