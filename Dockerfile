# docker build -t jaxcell .                                 for a CPU
# docker build -t jaxcell --build-arg EXTRAS=all,cuda .     for an NVIDIA GPU
# JAX's wheels bring CUDA's libraries, so one base image serves both.
# The last Python for which ANTsPy and pylibCZIrw are built.
FROM python:3.13-slim

ARG EXTRAS=all
RUN --mount=target=/source pip install --no-cache-dir "/source[$EXTRAS]"

# Any user may run it, so that results belong to whoever started the container.
ENV HOME=/tmp
USER 1000
WORKDIR /data
ENTRYPOINT ["jaxcell"]
CMD ["--help"]
