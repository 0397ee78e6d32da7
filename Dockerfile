FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/gangline \
    && /opt/gangline/bin/pip install --no-cache-dir -c constraints.txt '.[dra,plugin]'

FROM python:3.11-slim-bookworm
COPY --from=build /opt/gangline /opt/gangline
# The engine's arrays are small, and a thread for each core of a large node only costs memory.
ENV PATH=/opt/gangline/bin:$PATH OPENBLAS_NUM_THREADS=1
USER 65532:65532
ENTRYPOINT ["gangline"]
CMD ["serve"]
