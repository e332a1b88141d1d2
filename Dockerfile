FROM python:3.15-slim

RUN useradd --create-home slatestream && install -d -o slatestream /data
COPY pyproject.toml README.md /src/
COPY slatestream /src/slatestream
COPY examples /examples
RUN pip install --no-cache-dir /src

USER slatestream
WORKDIR /data
# Compile the kernels now, so that a container does not spend its first minute compiling.
RUN python -c "from slatestream import Recommender; Recommender().warm_up()"

# The server refuses this address until SLATESTREAM_API_KEY is set too.
ENV SLATESTREAM_HOST=0.0.0.0
EXPOSE 8000
HEALTHCHECK --interval=5s --start-period=120s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=4)"]
CMD ["slatestream", "serve"]
