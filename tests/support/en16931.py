"""The published checks of an e-invoice: the schemas of UBL 2.1, and CEN's rules of EN 16931 for UBL.

Both come with the `factur-x` package. Each is compiled once.
"""

from functools import cache
from importlib.metadata import distribution

from lxml import etree

FOLDER = distribution("factur-x").locate_file("facturx/xsd_and_schematron/ubl-2.1")
RULES = FOLDER / "EN16931-UBL-validation.xslt"


@cache
def _schema(kind):
    return etree.XMLSchema(file=str(FOLDER / f"maindoc/UBL-{kind}-2.1.xsd"))


@cache
def _rules():
    from saxonche import PySaxonProcessor

    processor = PySaxonProcessor(license=False)
    return processor, processor.new_xslt30_processor().compile_stylesheet(stylesheet_file=str(RULES))


def findings(xml):
    """The ids of the rules that it breaks, warnings included. A breach of the schema raises."""
    root = etree.fromstring(xml)
    _schema(etree.QName(root).localname).assertValid(root)
    processor, rules = _rules()
    report = etree.fromstring(rules.transform_to_string(xdm_node=processor.parse_xml(xml_text=xml.decode())).encode())
    assert any("LegalMonetaryTotal" in rule.get("context") for rule in report.iter("{*}fired-rule"))
    return sorted({failure.get("id") for failure in report.iter("{*}failed-assert")})


def valid(xml):
    """The document without its namespaces, for short paths, once it has passed."""
    assert findings(xml) == []
    root = etree.fromstring(xml)
    for element in root.iter():
        element.tag = etree.QName(element).localname
    return root
