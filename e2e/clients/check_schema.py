"""Prints where each document breaks a JSON Schema, as a JSON list of lists.

Standard input has {"schema": ..., "documents": [...]}.
"""

import json
import sys

from jsonschema import Draft7Validator


def main() -> None:
    given = json.load(sys.stdin)
    Draft7Validator.check_schema(given["schema"])
    validator = Draft7Validator(given["schema"])
    faults = [[error.json_path for error in validator.iter_errors(document)] for document in given["documents"]]
    print(json.dumps(faults))


if __name__ == "__main__":
    main()
