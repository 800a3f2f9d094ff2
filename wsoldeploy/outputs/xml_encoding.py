"""Serializing XML that contains arbitrary text."""

import re
from xml.etree import ElementTree

from wsoldeploy.utils.files import encode_text

_INVALID_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def serialize_xml(root: ElementTree.Element) -> bytes:
    ElementTree.indent(root)
    return encode_text(_INVALID_CHARACTERS.sub("\ufffd", ElementTree.tostring(root, encoding="unicode")) + "\n")
