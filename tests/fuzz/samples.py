"""Valid files to start from."""

FOCUS = """\
ChargePeriodStart,ChargePeriodEnd,BilledCost,ListCost,BillingCurrency,ProviderName,ServiceName,ChargeDescription,\
ConsumedQuantity,ConsumedUnit,SubAccountId,Tags
2026-12-15T00:00:00Z,2026-12-16T00:00:00Z,12.5,13,USD,AWS,Amazon Bedrock,Claude4.5Haiku-input-tokens,125,1K tokens,a,
2026-12-16T01:00:00Z,2026-12-16T02:00:00Z,2.25,3,USD,AWS,Amazon Bedrock,Claude4.5Haiku-output-tokens,45,Tokens,a,NULL
2026-12-14T00:00:00Z,2026-12-15T00:00:00Z,40,40,USD,AWS,EC2,Compute,24,Hours,b,"{""service"":""back-office""}"
2026-12-01T00:00:00Z,2027-01-01T00:00:00Z,7,7,USD,AWS,S3,Storage,1,GB,b,"[{""key"":""data_source"",""value"":""erp""}]"
"""

RATES = "date,from,to,rate\n2026-12-01,EUR,USD,1.08\n15/12/2026,USD,JPY,150\n"

PRICES = """\
[[model]]
name = "acme-large"
provider = "openai"
input = 2.00
cache_read = "$0.20"
output = 8

[[model.long_context]]
above = 200_000
input = 4.00
cache_read = 0.40
output = 12.00

[[model]]
name = "acme-large"
from = 2027-02-01
tier = "batch"
per_call = 0.001

[[alias]]
name = "prod-chat"
provider = "azure"
from = "2026/1/1"
model = "gpt-4.1"

[[discount]]
provider = "anthropic"
percent = 15
from = 2026-01-01
until = 2027-12-31

[[tool]]
name = "credit_check"
per_use = 0.05
"""

SETTINGS = """\
time_zone = "Europe/Paris"
labels = {"acme.customer" = "customer"}
keys = {"acme.job" = "task.id"}
store = {memory_mb = 400}
retention = {spans = "30 days", classes = {tax = "7 years", brief = 10}}
audit = {origin = "acme.example/log", key_file = "audit.key", publish_to = ["checkpoints"], publish_every_minutes = 60}
costs = {currency = "EUR", split_by = "cost", service_tags = ["app"]}
alerts = {check_seconds = 300, drift_min_change = 20.5}
openai = {sync_minutes = 5, concurrency = 4, requests_per_minute = 600, traces = true}
web = {trace_url = "https://traces.example/{trace_id}"}

[[budgets]]
name = "support"
usd = 500.50
where = ["agent=support-agent"]
warn_at = 80
"""
