"""One module for each protocol: its paths, its request, its answer and its errors."""

from metering.meter.protocol import Protocol
from metering.meter.protocols import anthropic, chat, completions, embeddings, gemini, responses

PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol
    for protocol in (
        chat.PROTOCOL,
        completions.PROTOCOL,
        responses.PROTOCOL,
        embeddings.PROTOCOL,
        anthropic.PROTOCOL,
        gemini.PROTOCOL,
    )
}
