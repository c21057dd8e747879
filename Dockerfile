# Any glibc image with Python 3.11 to 3.14 and its venv module will do.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE_IMAGE} AS opa
WORKDIR /source
COPY constraints.txt scripts/install_tools.py ./
RUN python3 -m venv /opt/installer \
 && /opt/installer/bin/pip install --no-cache-dir --constraint constraints.txt py-rattler \
 && /opt/installer/bin/python install_tools.py --prefix /opt/tools --only opa

FROM ${BASE_IMAGE} AS build
WORKDIR /source
# The dependencies come first, so that a change to the source doesn't install them again.
COPY pyproject.toml constraints.txt ./
# Such as "qdrant names".
ARG EXTRAS
RUN python3 -c "import sys, tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*p['dependencies'], *(d for e in sys.argv[1:] for d in p['optional-dependencies'][e]), sep='\n')" ${EXTRAS} > requirements.txt \
 && python3 -m venv /opt/memwarden \
 && /opt/memwarden/bin/pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt
COPY LICENSE README.md ./
COPY sidecar sidecar
RUN /opt/memwarden/bin/pip install --no-cache-dir --no-deps .
# The model goes into the hub's cache, not a folder, so that it keeps the name that vectors
# stored by any other install are labelled with.
ARG HF_ENDPOINT
RUN HF_HOME=/opt/models ORT_DISABLE_TELEMETRY=1 /opt/memwarden/bin/python -c \
      "from memwarden.inference.embedder import OnnxEmbedder; OnnxEmbedder.load()" \
 && chmod -R a+rX /opt/models /opt/memwarden

FROM ${BASE_IMAGE}
COPY --from=opa /opt/tools/bin/opa /usr/local/bin/opa
COPY --from=build /opt/models/hub /opt/models/hub
COPY --from=build /opt/memwarden /opt/memwarden
RUN install -d -o 65532 -g 65532 -m 700 /var/lib/memwarden
ENV PATH=/opt/memwarden/bin:${PATH} \
    HF_HOME=/opt/models \
    HOME=/var/lib/memwarden \
    MEMWARDEN_STATE_DIR=/var/lib/memwarden \
    PYTHONUNBUFFERED=1
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
WORKDIR /var/lib/memwarden
VOLUME /var/lib/memwarden
EXPOSE 50051
ENTRYPOINT ["memwarden"]
CMD ["serve"]
