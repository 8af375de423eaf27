"""The JSON Schema of configs, from which editors complete and check them."""

from typing import Any

from detpost.config import Config
from detpost.detector import LAYOUTS, Layout, Preprocess
from detpost.detector.card import CATALOGUE, EXAMPLES, Card
from detpost.postprocess import STAGES

Json = dict[str, Any]


def config_schema() -> Json:
    """It covers the installed plug-ins, and the short forms that configs accept."""
    schema, stages = Config.model_json_schema(), STAGES.all()
    keys, definitions = schema["properties"], schema["$defs"]
    del definitions["Stage"]
    options = []
    for name, stage in stages.items():
        own = stage.model_json_schema()
        definitions |= own.pop("$defs", {})
        own["properties"] = {"method": {"const": name, "description": stage.summary()}} | own["properties"]
        options.append(
            own | {"description": stage.summary(), "required": own.get("required", []) + ["method"] * (name != "nms")}
        )
    definitions["stage"] = {"anyOf": [{"enum": list(stages)}, *options]}

    card, layout, preprocess = Card.model_json_schema(), Layout.model_json_schema(), Preprocess.model_json_schema()
    layouts = {"enum": [*LAYOUTS.all(), *EXAMPLES]}
    for section in (layout, preprocess):
        for key, value in section["properties"].items():
            if "items" in value or "prefixItems" in value:
                section["properties"][key] = _either(value, value.get("items") or value["prefixItems"][0], value)
    layout["properties"]["name"] = layouts
    del card["required"], layout["required"]
    card["properties"]["layout"] = _either(card["properties"]["layout"], layouts, layout)
    card["properties"]["preprocess"] = preprocess

    one_stage, one_class = {"$ref": "#/$defs/stage"}, {"type": ["string", "integer"]}
    classes = {"type": "array", "items": one_class}
    keys["postprocess"] = _either(
        keys["postprocess"], one_stage, {"type": "array", "items": one_stage}, {"type": "null"}
    )
    keys["classes"] = _either(keys["classes"], classes, one_class, {"type": "null"})
    keys["class_groups"] = _either(keys["class_groups"], {"const": "all"}, {"type": "array", "items": classes}, classes)
    keys["model"] = _either(keys["model"], {"type": "string", "examples": list(CATALOGUE)}, card)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | _tidy(schema) | {"title": "detpost config"}


def _either(described: Json, *options: Json) -> Json:
    return {"description": described["description"], "anyOf": list(options)}


def _tidy(node: Any) -> Any:
    """Without pydantic's titles, which only repeat the keys."""
    if isinstance(node, dict):
        return {key: _tidy(value) for key, value in node.items() if not (key == "title" and isinstance(value, str))}
    return [_tidy(item) for item in node] if isinstance(node, list | tuple) else node
