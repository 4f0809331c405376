# This file has not been run: no Docker engine was at hand. Its commands are those of docs/operating.md.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[clickhouse,openai]" \
    && rm -r /source \
    && useradd --system --uid 10001 spanledger \
    && install -d -o spanledger -m 700 /data

USER spanledger
ENV SPANLEDGER_DATA=/data
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]
ENTRYPOINT ["spanledger"]
CMD ["serve", "--host", "0.0.0.0"]
