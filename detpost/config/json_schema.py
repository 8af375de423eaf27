"""The JSON Schema of configs, from which editors complete and check them.

Pydantic describes the typed form of each key. This adds the short forms that configs also accept.
"""

from typing import Any

from detpost.config.config import Config
from detpost.config.sources import ModelEntry
from detpost.detector import LAYOUTS, Layout, Preprocess
from detpost.detector.card import CATALOGUE
from detpost.postprocess import STAGES

type Json = dict[str, Any]
_NULL = {"type": "null"}


def config_schema() -> Json:
    """The schema, with the stages and layouts of the installed plug-ins."""
    schema = Config.model_json_schema()
    definitions = schema["$defs"]
    del definitions["Stage"]
    definitions["stage"] = _stage_schema(definitions)
    definitions["ModelEntry"] = _card_schema(definitions)

    keys = schema["properties"]
    stage = {"$ref": "#/$defs/stage"}
    one_class = {"type": ["string", "integer"]}
    classes = _list_of(one_class)
    model_name = {"type": "string", "examples": list(CATALOGUE)}
    _allow(keys, "postprocess", stage, _list_of(stage), _NULL)
    _allow(keys, "classes", classes, one_class, _NULL)
    _allow(keys, "class_groups", {"const": "all"}, _list_of(classes), classes)
    model = {"anyOf": [model_name, {"$ref": "#/$defs/ModelEntry"}]}
    file = {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/DetectionsEntry"}]}
    _allow(keys, "model", model, _list_of(model))
    _allow(keys, "fitted_on", {"type": "string"}, _list_of({"type": "string"}), _NULL)
    _allow(keys, "detections", file, _list_of(file))
    tracker_name = {"enum": [*definitions["Tracking"]["properties"]["method"]["enum"], "none"]}
    _allow(keys, "track", {"type": "boolean"}, tracker_name, {"$ref": "#/$defs/Tracking"}, _NULL)
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return head | _without_noise(schema) | {"title": "detpost config"}


def _stage_schema(definitions: Json) -> Json:
    """A method's name, or a mapping with that method's own keys. What the stages refer to goes into `definitions`."""
    stages = STAGES.all()
    options: list[Json] = [{"enum": list(stages)}]
    for name, stage in stages.items():
        own = stage.model_json_schema()
        definitions |= own.pop("$defs", {})
        own["description"] = stage.summary()
        own["properties"] = {"method": {"const": name, "description": stage.summary()}} | own["properties"]
        if name != "nms":  # which is the default method
            own["required"] = [*own.get("required", []), "method"]
        options.append(own)
    return {"anyOf": options}


def _card_schema(definitions: Json) -> Json:
    card = ModelEntry.model_json_schema()
    layout = Layout.model_json_schema()
    preprocess = Preprocess.model_json_schema()
    for section in (card, layout, preprocess):
        definitions |= section.pop("$defs", {})
        section.pop("required", None)  # a catalogue entry or a family may supply any key
    for keys in (layout["properties"], preprocess["properties"]):
        for key, value in list(keys.items()):
            item = value["prefixItems"][0] if "prefixItems" in value else value.get("items")
            if item:  # one value stands for a list
                _allow(keys, key, item, value)

    layout_name = {"enum": list(LAYOUTS.all())}
    layout["properties"]["name"] = layout_name
    _allow(card["properties"], "layout", layout_name, layout)
    card["properties"]["preprocess"] = preprocess
    return card


def _list_of(item: Json) -> Json:
    return {"type": "array", "items": item}


def _allow(keys: Json, key: str, *forms: Json) -> None:
    """Let a key take any of these forms."""
    keys[key] = {"description": keys[key]["description"], "anyOf": list(forms)}


def _without_noise(node: Any) -> Any:
    """Less pydantic's titles, which repeat the keys, and a default that only some of its versions spell out."""
    if isinstance(node, list | tuple):
        return [_without_noise(item) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {key: _without_noise(value) for key, value in node.items()}
    if isinstance(kept.get("title"), str):
        del kept["title"]
    if kept.get("additionalProperties") is True:
        del kept["additionalProperties"]
    return kept
