"""What one model call used."""

from msgspec import Struct


class Usage(Struct, omit_defaults=True, gc=False):
    """Inclusive counts. `None` means not reported, which is not zero.

    `input_tokens` holds the cache reads and writes and every input modality; `output_tokens` holds the reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # part of cache_write_tokens
    reasoning_tokens: int | None = None
    input_audio_tokens: int | None = None
    output_audio_tokens: int | None = None
    cache_read_audio_tokens: int | None = None  # part of both cache_read_tokens and input_audio_tokens
    input_image_tokens: int | None = None
    output_image_tokens: int | None = None
    cache_read_image_tokens: int | None = None
    web_searches: int | None = None
    file_searches: int | None = None
