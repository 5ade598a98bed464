# From the repository's root: docker build -f deploy/Dockerfile -t hookway-relay .
FROM python:3.15-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/hookway \
    && python -m pip --python /opt/hookway/bin/python install --no-cache-dir --constraint constraints.txt .

FROM python:3.15-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin hookway \
    && install -d -o hookway -g hookway -m 0700 /data
COPY --from=build /opt/hookway /opt/hookway
ENV PATH=/opt/hookway/bin:$PATH \
    HOOKWAY_RELAY_HOST=0.0.0.0 \
    HOOKWAY_RELAY_PORT=8080 \
    HOOKWAY_RELAY_DATA_DIR=/data
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /data
EXPOSE 8080
# Not /readyz: replacing a node does not mend Redis, and would drop its links.
HEALTHCHECK --interval=5s --timeout=4s --start-period=20s \
    CMD ["python", "-I", "-S", "-c", "import http.client, os; node = http.client.HTTPConnection('127.0.0.1', int(os.environ['HOOKWAY_RELAY_PORT']), timeout=3); node.request('GET', '/healthz'); raise SystemExit(node.getresponse().status != 200)"]
ENTRYPOINT ["hookway-relay"]
CMD ["serve"]
