from spanledger.settings.section import Section


class WebSettings(Section):
    trace_url: str | None = None  # a run in the user's trace viewer, with `{trace_id}` and perhaps `{span_id}`

    def __post_init__(self) -> None:
        url = self.trace_url
        if url is not None and not (url.lower().startswith(("http://", "https://")) and "{trace_id}" in url):
            raise ValueError("trace_url must start with http:// or https://, and hold {trace_id}")

    def trace_link(self, trace_id: str, span_id: str = "") -> str | None:
        return self.trace_url and self.trace_url.replace("{trace_id}", trace_id).replace("{span_id}", span_id)
