"""Prints the signature that botocore gives each of the requests on standard input. It opens no connection."""

import base64
import json
import sys
from typing import TypedDict

from botocore.auth import S3SigV4Auth, SigV4Auth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.credentials import Credentials  # type: ignore[import-untyped]


class Case(TypedDict):
    """A request as it has arrived, with only its signed headers, and what it should be signed with."""

    method: str
    url: str
    headers: dict[str, str]
    body: str
    region: str
    service: str
    secret: str


def signature(case: Case) -> str:
    """Signs the request anew, at its own time."""
    body = base64.b64decode(case["body"])
    request = AWSRequest(method=case["method"], url=case["url"], headers=case["headers"], data=body)
    request.context["timestamp"] = case["headers"]["x-amz-date"]
    kind = S3SigV4Auth if case["service"] == "s3" else SigV4Auth
    signer = kind(Credentials("unused", case["secret"]), case["service"], case["region"])
    request.headers.replace_header("x-amz-content-sha256", SigV4Auth.payload(signer, request))
    return str(signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request))


if __name__ == "__main__":
    print(json.dumps([signature(case) for case in json.load(sys.stdin)]))
