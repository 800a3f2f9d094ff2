"""The writer of PASCAL VOC annotations."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element, SubElement

from wsoldeploy.outputs.datasets.items import assign_stems
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.writers import ResultsReader
from wsoldeploy.outputs.xml_encoding import serialize_xml


def render_voc(results: ResultsReader, output_name: str) -> Iterator[OutputFile]:
    """VOC's pixel coordinates are 1-based and inclusive."""
    for stem, record in assign_stems(results):
        root = Element("annotation")
        _append_text_elements(root, filename=PurePosixPath(record.image_name).name, path=record.image_name)
        _append_text_elements(SubElement(root, "size"), width=record.width, height=record.height, depth=3)
        for box in record.boxes:
            x0, y0, x1, y1 = box.xyxy
            element = SubElement(root, "object")
            _append_text_elements(
                element, name=box.label, pose="Unspecified", truncated=0, difficult=0, score=box.score
            )
            _append_text_elements(SubElement(element, "bndbox"), xmin=x0 + 1, ymin=y0 + 1, xmax=x1, ymax=y1)
        yield OutputFile(f"{output_name}/{stem}.xml", serialize_xml(root), record.image_name)


def _append_text_elements(parent: Element, **texts_by_tag: object) -> None:
    for tag, text in texts_by_tag.items():
        SubElement(parent, tag).text = str(text)
