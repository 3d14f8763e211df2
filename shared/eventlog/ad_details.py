"""The details of an event that was written as a ClassAd, in XML or JSON."""

from typing import Any
from xml.etree.ElementTree import Element, fromstring

from .wording import read_cpu_times

_NOT_DETAILS = frozenset(
    ["MyType", "TargetType", "EventTypeNumber", "EventTime", "Cluster", "Proc", "Subproc"]
) | {f"{span}{side}Usage" for span in ("Run", "Total") for side in ("Remote", "Local")}


def details_of(ad: dict[str, Any]) -> dict[str, Any]:
    return (
        {key: value for key, value in ad.items() if key not in _NOT_DETAILS}
        | read_cpu_times(ad.get("RunRemoteUsage", ""), "")
        | read_cpu_times(ad.get("TotalRemoteUsage", ""), "Total")
    )


def read_xml(text: str) -> dict[str, Any]:
    return _ad(fromstring(text))


def _ad(element: Element) -> dict[str, Any]:
    return {each.attrib["n"]: _value(each[0]) for each in element if len(each)}


def _value(element: Element) -> Any:
    text = element.text or ""
    match element.tag:
        case "c":
            return _ad(element)
        case "l":
            return [_value(item) for item in element]
        case "i":
            return int(text)
        case "r":
            return float(text)
        case "b":
            return element.get("v") == "t"
        case "un" | "er":
            return None
    return text
