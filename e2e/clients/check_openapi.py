"""Checks an OpenAPI description, and real exchanges against it.

Standard input has {"description": ..., "exchanges": [...]}. Each exchange names its path and method in the description.
"""

import json
import sys
from typing import Any

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate


def close(schema: object) -> None:
    """Makes every object refuse the members that it does not list, so that none can go undescribed."""
    if isinstance(schema, dict):
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
        schema = list(schema.values())
    if isinstance(schema, list):
        for inner in schema:
            close(inner)


def check(description: dict[str, Any], content: dict[str, Any], value: object) -> None:
    if "schema" in content:
        Draft202012Validator({**content["schema"], "components": description["components"]}).validate(value)


def main() -> None:
    given = json.load(sys.stdin)
    description = given["description"]
    validate(description)
    close(description["components"])
    for exchange in given["exchanges"]:
        operation = description["paths"][exchange["path"]][exchange["method"]]
        if exchange["request"] is not None:
            check(description, operation["requestBody"]["content"]["application/json"], exchange["request"])
        responses = operation["responses"]
        response = responses.get(str(exchange["status"])) or responses["default"]
        check(description, response["content"][exchange["contentType"]], exchange["answer"])


if __name__ == "__main__":
    main()
