"""The rules that turn spans into entries, with each call counted once. They are pure functions and know no store.

`count.count_traces` applies them in this order. docs/counting.md states them for users.

    span_ids         separate the spans that share a span id
    hosted           rewrite the reports of each hosted turn as plain spans
    tree             build each trace's tree, and pass the dimensions down
    conversations    pass on what only some of a coding agent's reports say
    running_totals   reduce running totals to each call's own usage
    response_ids     drop the ids that are reused for different replies
    sources          join the event, the span and the line of a file that report one call
    twins, gateways  join the spans that report one call, in a union-find
    rollups          count a parent's usage only if nothing beneath it reports any
    detached         doubt a counted roll-up whose calls may be in other traces
    batch_sums       drop a gateway's sum of a batch whose results are here too
    tool_uses        join the spans that report one use of a tool
    merging          merge each set of twins into one entry
    conversation_totals, metric_sums
                     find the usage that only a coding agent's running totals or metrics show

`pricing` then gives the entries their cost. `links` tells settling which traces must be counted together, and
`windows` which part of a long trace its new spans can affect.
"""
