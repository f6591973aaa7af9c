"""Sends to a hub through one provider's own SDK, and prints the status and the body of each answer that it can see.

Usage: send.py CLIENT URL SECRET

Each client imports its SDK itself, because the SDKs are slow to load.
"""

import json
import os
import sys
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping


def post(url: str, headers: Mapping[str, str], body: bytes) -> None:
    """Posts one request. A refusal raises an error."""
    with urllib.request.urlopen(urllib.request.Request(url, body, dict(headers)), timeout=30) as answer:
        print(answer.status, answer.read().decode().strip())


def send_opentelemetry(url: str, _secret: str) -> None:
    """Exports one compressed span. The exporter logs any answer that it does not like."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
    os.environ["OTEL_EXPORTER_OTLP_COMPRESSION"] = "gzip"
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    provider.get_tracer("shop").start_span("checkout").end()
    provider.shutdown()


def send_cloudevents(url: str, secret: str) -> None:
    """Sends one event in binary mode and one in structured mode, and then the first again in structured mode."""
    from cloudevents.core.bindings.http import to_binary_event, to_structured_event
    from cloudevents.core.v1.event import CloudEvent

    def event(event_id: str) -> CloudEvent:
        attributes = {"id": event_id, "type": "order.paid", "source": "/shop", "datacontenttype": "application/json"}
        return CloudEvent(attributes, {"total": 12})

    for message in [to_binary_event(event("1")), to_structured_event(event("2")), to_structured_event(event("1"))]:
        post(url, {**message.headers, "Authorization": f"Bearer {secret}"}, message.body)


def send_slack(url: str, secret: str) -> None:
    """Sends the handshake, an event, and a retry of the event."""
    from slack_sdk.signature import SignatureVerifier

    challenge = {"type": "url_verification", "token": "deprecated", "challenge": "the-challenge"}
    event = {"type": "event_callback", "event_id": "Ev1", "event": {"type": "message", "text": "héllo"}}
    for payload in [challenge, event, event]:
        body = json.dumps(payload, ensure_ascii=False).encode()
        timestamp = str(int(time.time()))
        signature = SignatureVerifier(secret).generate_signature(timestamp=timestamp, body=body)
        assert signature is not None
        headers = {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signature}
        post(url, {**headers, "Content-Type": "application/json"}, body)


def send_stripe(url: str, secret: str) -> None:
    """Sends an event, and a retry of it."""
    from stripe import WebhookSignature

    payload = json.dumps({"id": "evt_1", "object": "event", "type": "invoice.paid"}, indent=2)
    for _ in range(2):
        signature = WebhookSignature.generate_signature_header(payload, secret)
        post(url, {"Stripe-Signature": signature, "Content-Type": "application/json"}, payload.encode())


def send_twilio(url: str, secret: str) -> None:
    """Sends a form, the same signed with the port, and JSON. Each is signed for the hub's public URL."""
    from twilio.request_validator import RequestValidator  # type: ignore[import-untyped]

    validator = RequestValidator(secret)
    fields = {"To": "+15005550006", "Body": "héllo & +1 = 2", "NumMedia": "0", "Empty": "", "body": "lower"}
    for root in ["https://hub.example", "https://hub.example:443"]:
        signature = validator.compute_signature(f"{root}/twilio?step=a%20b", fields)
        headers = {"X-Twilio-Signature": signature, "Content-Type": "application/x-www-form-urlencoded"}
        post(f"{url}?step=a%20b", headers, urllib.parse.urlencode(fields).encode())
    body = json.dumps({"status": "done"})
    query = f"?bodySHA256={validator.compute_hash(body)}"
    signature = validator.compute_signature(f"https://hub.example/twilio{query}", {})
    post(url + query, {"X-Twilio-Signature": signature, "Content-Type": "application/json"}, body.encode())


CLIENTS: dict[str, Callable[[str, str], None]] = {
    "events": send_cloudevents,
    "otel": send_opentelemetry,
    "slack": send_slack,
    "stripe": send_stripe,
    "twilio": send_twilio,
}

if __name__ == "__main__":
    CLIENTS[sys.argv[1]](sys.argv[2], sys.argv[3])
