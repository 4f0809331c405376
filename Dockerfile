# Not yet built with Docker. docs/operating.md says how to use it, and what has been checked.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[clickhouse,openai]" \
    && rm -r /source \
    && useradd --uid 10001 spanledger \
    && install -d -o spanledger -m 700 /data /backups

USER spanledger
ENV SPANLEDGER_DATA=/data
VOLUME /data /backups
EXPOSE 4317 4318
# With --tls-cert or another --port, give a health check of your own.
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]
ENTRYPOINT ["spanledger"]
CMD ["serve", "--host", "0.0.0.0"]
