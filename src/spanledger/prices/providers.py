"""Providers as sellers: their ids in the catalogue, and which of them stand for others."""

from spanledger.model.providers import ANTHROPIC, AZURE_INFERENCE, AZURE_OPENAI, BEDROCK, GEMINI, GOOGLE, OPENAI, VERTEX

_CATALOGUE_IDS = {
    BEDROCK: "aws",
    GEMINI: "google",
    VERTEX: "google",
    GOOGLE: "google",
    AZURE_OPENAI: "azure",
    AZURE_INFERENCE: "azure",
    "x_ai": "x-ai",
    "mistral_ai": "mistral",
    "moonshot_ai": "moonshotai",
}
_ALSO_COVERS = {
    GOOGLE: (GEMINI, VERTEX),
    GEMINI: (GOOGLE,),
    AZURE_OPENAI: (AZURE_INFERENCE,),
    AZURE_INFERENCE: (AZURE_OPENAI,),
}

# Their clients also talk to gateways and to other providers, and instrumentors name the client.
CLIENT_NAMES = frozenset({OPENAI, ANTHROPIC, GEMINI, GOOGLE})


def catalogue_id(provider: str) -> str:
    return _CATALOGUE_IDS.get(provider, provider)


def from_catalogue_id(identifier: str) -> str:
    return next((name for name, other in _CATALOGUE_IDS.items() if other == identifier), identifier)


def covers(written: str, provider: str | None) -> bool:
    """Whether an entry that the user wrote for one provider applies to a call to `provider`."""
    return written == provider or provider in _ALSO_COVERS.get(written, ())
