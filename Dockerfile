FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/shunter && /opt/shunter/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
RUN useradd --create-home --uid 10001 shunter
# The user owns it, so that an image built on this one can `RUN pip install`.
COPY --from=build --chown=10001 /opt/shunter /opt/shunter
ENV PATH=/opt/shunter/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
COPY examples examples
USER 10001
ENTRYPOINT ["shunter"]
CMD ["--help"]
