"""Maps the address of a call to its seller and region."""

import re
from functools import lru_cache
from typing import NamedTuple

from spanledger.usage.providers import region_name

# A group in a pattern is the region, where that can change the rate.
_HOSTS = {
    "aws.bedrock": r"bedrock-[a-z-]+\.(?:(us-gov-[a-z0-9-]+)|[a-z0-9-]+)\.(?:amazonaws\.com|api\.aws)",
    "azure.ai.inference": r".+\.(?:services|models|inference)\.ai\.azure\.com",
    "azure.ai.openai": r".+\.(?:openai|cognitiveservices)\.azure\.com",
    "cerebras": r"api\.cerebras\.ai",
    "cohere": r"api\.cohere\.(?:ai|com)",
    "deepinfra": r"api\.deepinfra\.com",
    "deepseek": r"api\.deepseek\.com",
    "fireworks": r"api\.fireworks\.ai",
    "gcp.vertex_ai": r"(?:([a-z0-9-]+)-)?aiplatform\.(?:([a-z]+)\.rep\.)?googleapis\.com",
    "groq": r"api\.groq\.com",
    "huggingface": r"(?:router|api-inference)\.huggingface\.co",
    "hyperbolic": r"api\.hyperbolic\.xyz",
    "mistral": r"api\.mistral\.ai",
    "moonshot_ai": r"api\.moonshot\.ai",
    "nebius": r"api\.[a-z]+\.nebius\.(?:ai|com)",
    "novita": r"api\.novita\.ai",
    "nvidia": r"integrate\.api\.nvidia\.com",
    "openai": r"(?:([a-z]{2})\.)?api\.openai\.com",
    "openrouter": r"openrouter\.ai",
    "perplexity": r"api\.perplexity\.ai",
    "sambanova": r"api\.sambanova\.ai",
    "together": r"api\.together\.(?:xyz|ai)",
    "x_ai": r"api\.x\.ai",
}


_HOST_IN_ADDRESS = re.compile(r"(?:https?://|wss?://)?([^/:]*)")
_MAKERS = re.compile(r"api\.anthropic\.com|generativelanguage\.googleapis\.com")
_OPEN_WEIGHTS = re.compile(r"deepseek|mi[sx]tral|ministral|devstral|llama|qwen|kimi|glm|gemma|minimax|gpt-oss", re.I)
_LOCAL_SERVERS = {"11434": "ollama", "1234": "lm-studio"}  # by their default ports
_REMOTE_HOST = re.compile(r"(?!localhost$|127\.)[a-z0-9.-]{1,100}")
_VERTEX_LOCATION = re.compile(r"/locations/([^/]+)/")


class Host(NamedTuple):
    provider: str | None
    region: str | None


@lru_cache(maxsize=256)
def host_at(address: str) -> Host | None:
    """Return the seller and the region that a lower-case host name or URL stands for."""
    host = _HOST_IN_ADDRESS.findall(address)[0]
    for provider, pattern in _HOSTS.items():
        if found := re.fullmatch(pattern, host):
            return Host(provider, region_name(next(filter(None, found.groups()), "")))
    return None


@lru_cache(maxsize=256)
def is_other_host(address: str) -> bool:
    """Return whether an address is neither a known seller's, nor that of a maker who sells only its own models."""
    return bool(address) and host_at(address) is None and not _MAKERS.fullmatch(_HOST_IN_ADDRESS.findall(address)[0])


@lru_cache(maxsize=1024)
def has_open_weights(model: str | None) -> bool:
    """Return whether anyone may host the model at their own price, and the name has no route to say who does."""
    return model is not None and "/" not in model and _OPEN_WEIGHTS.match(model) is not None


def other_host(address: object, port: object) -> str | None:
    """Name the host at an address that is not a known seller's. A local address may be a proxy for anyone."""
    if local := _LOCAL_SERVERS.get(str(port)):
        return local
    host = _HOST_IN_ADDRESS.findall(address.lower())[0] if isinstance(address, str) else ""
    return host if _REMOTE_HOST.fullmatch(host) else None


def region_in_path(model: str) -> str | None:
    """Return the region in Vertex AI's full name of a model."""
    return region_name(found[1]) if (found := _VERTEX_LOCATION.search(model)) else None
