"""The pages. This module only names them, so that a server which shows none loads none."""

# A method and a path, to the function in `web.pages` that answers.
ROUTES = {
    ("GET", "/"): "overview.overview",
    ("GET", "/arrivals"): "overview.arrivals",
    ("GET", "/explore"): "explore.explore",
    ("GET", "/explore/download"): "explore.download",
    ("GET", "/agents"): "agents.agents",
    ("GET", "/agent"): "agents.agent",
    ("GET", "/runs"): "runs.runs",
    ("GET", "/run"): "runs.run",
    ("GET", "/sessions"): "sessions.sessions",
    ("GET", "/session"): "sessions.session",
    ("GET", "/statement"): "statement.statement",
    ("GET", "/statement/download"): "statement.download",
    ("GET", "/statement/files"): "cost_files.files",
    ("POST", "/statement/files/preview"): "cost_files.preview",
    ("POST", "/statement/files/add"): "cost_files.add",
    ("GET", "/statement/reconciliation"): "reconciliation.reconciliation",
    ("GET", "/audit"): "audit.search",
    ("GET", "/audit/record"): "audit.record",
    ("GET", "/audit/bundle"): "audit.bundle",
    ("GET", "/prices"): "prices.prices",
    ("GET", "/prices/new"): "prices.new_rate",
    ("POST", "/prices/preview"): "prices.preview",
    ("POST", "/prices/add"): "prices.add",
}

MOST_FILE_BYTES = 16 << 20
MOST_FORM_BYTES = 24 << 20  # such a file in base64, as a preview hands it on
