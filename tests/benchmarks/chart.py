"""Results as an SVG chart: a group of bars for each row that has a peer, on a scale of its own."""

from xml.etree import ElementTree

from results import rounded
from targets import OWN

_WIDTH = 760
_BARS_LEFT = 190
_LONGEST_BAR = 500
_LINE = 20
_BAR_HEIGHT = 14
_GAP = 8
# Middle tones, which stand out from a white page and from a black one alike.
_OWN_COLOUR = "#2f7de1"
_PEER_COLOUR = "#8c959f"
_TEXT_COLOUR = "#737b85"


def svg(results):
    compared = [result for result in results if len(result.medians) > 1]
    root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
    root.attrib |= {"font-family": "sans-serif", "font-size": "13", "fill": _TEXT_COLOUR}
    ElementTree.SubElement(root, "title").text = "Kuntur beside its peers"
    y = 0
    for result in compared:
        y += _LINE
        better = "more" if result.is_rate else "less"
        _text(root, f"{result.title} ({better} is better)", 0, y, {"font-weight": "bold"})
        longest = max(result.medians.values())
        for who, figure in result.medians.items():
            y += _LINE
            _bar(root, who, figure, max(1, _LONGEST_BAR * figure / longest), y)
        y += _GAP
    root.attrib |= {"width": str(_WIDTH), "height": str(y), "viewBox": f"0 0 {_WIDTH} {y}"}
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _bar(root, who, figure, length, baseline):
    _text(root, who, _BARS_LEFT - _GAP, baseline, {"text-anchor": "end"})
    colour = _OWN_COLOUR if who == OWN else _PEER_COLOUR
    top = baseline - _BAR_HEIGHT + 2
    _add(root, "rect", x=_BARS_LEFT, y=top, width=round(length), height=_BAR_HEIGHT, fill=colour)
    _text(root, rounded(figure), _BARS_LEFT + round(length) + _GAP, baseline, {})


def _text(root, markdown, x, y, style):
    _add(root, "text", x=x, y=y, **style).text = markdown.replace("`", "")


def _add(root, tag, **attributes):
    return ElementTree.SubElement(root, tag, {key: str(each) for key, each in attributes.items()})
