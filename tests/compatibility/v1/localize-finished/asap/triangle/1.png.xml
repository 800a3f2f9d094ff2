<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="triangle" Color="#ffd500">
      <Coordinates>
        <Coordinate Order="0" X="126.858" Y="19.286" />
        <Coordinate Order="1" X="129.0" Y="18.858" />
        <Coordinate Order="2" X="130.285" Y="20.143" />
        <Coordinate Order="3" X="130.285" Y="22.714" />
        <Coordinate Order="4" X="131.571" Y="24.001" />
        <Coordinate Order="5" X="133.286" Y="24.858" />
        <Coordinate Order="6" X="135.857" Y="24.858" />
        <Coordinate Order="7" X="137.142" Y="27.0" />
        <Coordinate Order="8" X="137.142" Y="29.571" />
        <Coordinate Order="9" X="138.429" Y="30.858" />
        <Coordinate Order="10" X="141.428" Y="32.143" />
        <Coordinate Order="11" X="142.285" Y="40.714" />
        <Coordinate Order="12" X="143.999" Y="43.286" />
        <Coordinate Order="13" X="143.999" Y="46.714" />
        <Coordinate Order="14" X="145.286" Y="48.001" />
        <Coordinate Order="15" X="147.0" Y="48.001" />
        <Coordinate Order="16" X="149.142" Y="49.286" />
        <Coordinate Order="17" X="149.142" Y="52.714" />
        <Coordinate Order="18" X="150.429" Y="54.858" />
        <Coordinate Order="19" X="152.143" Y="54.858" />
        <Coordinate Order="20" X="154.285" Y="56.143" />
        <Coordinate Order="21" X="153.428" Y="57.0" />
        <Coordinate Order="22" X="153.428" Y="58.714" />
        <Coordinate Order="23" X="154.285" Y="59.571" />
        <Coordinate Order="24" X="154.285" Y="64.714" />
        <Coordinate Order="25" X="155.999" Y="67.286" />
        <Coordinate Order="26" X="155.999" Y="70.714" />
        <Coordinate Order="27" X="161.142" Y="74.143" />
        <Coordinate Order="28" X="160.714" Y="81.428" />
        <Coordinate Order="29" X="159.857" Y="81.428" />
        <Coordinate Order="30" X="158.572" Y="80.143" />
        <Coordinate Order="31" X="158.572" Y="79.286" />
        <Coordinate Order="32" X="157.286" Y="78.856" />
        <Coordinate Order="33" X="155.999" Y="80.143" />
        <Coordinate Order="34" X="155.999" Y="81.857" />
        <Coordinate Order="35" X="154.714" Y="83.142" />
        <Coordinate Order="36" X="153.0" Y="82.285" />
        <Coordinate Order="37" X="151.286" Y="82.285" />
        <Coordinate Order="38" X="150.429" Y="83.142" />
        <Coordinate Order="39" X="134.143" Y="83.142" />
        <Coordinate Order="40" X="133.286" Y="82.285" />
        <Coordinate Order="41" X="132.429" Y="83.142" />
        <Coordinate Order="42" X="104.143" Y="83.142" />
        <Coordinate Order="43" X="102.858" Y="81.857" />
        <Coordinate Order="44" X="102.858" Y="78.429" />
        <Coordinate Order="45" X="102.001" Y="77.571" />
        <Coordinate Order="46" X="102.001" Y="69.0" />
        <Coordinate Order="47" X="101.144" Y="68.143" />
        <Coordinate Order="48" X="102.858" Y="65.571" />
        <Coordinate Order="49" X="102.858" Y="61.286" />
        <Coordinate Order="50" X="106.714" Y="60.858" />
        <Coordinate Order="51" X="108.858" Y="58.714" />
        <Coordinate Order="52" X="108.858" Y="53.571" />
        <Coordinate Order="53" X="109.715" Y="52.714" />
        <Coordinate Order="54" X="108.858" Y="49.286" />
        <Coordinate Order="55" X="113.144" Y="48.429" />
        <Coordinate Order="56" X="113.144" Y="45.0" />
        <Coordinate Order="57" X="112.287" Y="44.143" />
        <Coordinate Order="58" X="114.858" Y="40.714" />
        <Coordinate Order="59" X="114.858" Y="37.286" />
        <Coordinate Order="60" X="118.714" Y="36.858" />
        <Coordinate Order="61" X="120.858" Y="34.714" />
        <Coordinate Order="62" X="120.858" Y="30.429" />
        <Coordinate Order="63" X="122.143" Y="29.144" />
        <Coordinate Order="64" X="125.144" Y="28.714" />
        <Coordinate Order="65" X="126.001" Y="20.143" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="triangle" PartOfGroup="None" Color="#ffd500">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
