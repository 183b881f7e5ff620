# docker build -t sayso .
# docker run -p 8000:8000 -e SAYSO_API_KEY -v sayso-cache:/home/sayso/.cache sayso

FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/sayso && /opt/sayso/bin/pip install --no-cache-dir '/source[openvino]'

FROM python:3.11-slim
COPY --from=build /opt/sayso /opt/sayso
ENV PATH=/opt/sayso/bin:$PATH
RUN useradd --create-home --uid 10001 sayso && install -d -o sayso -g sayso /home/sayso/.cache
USER 10001
WORKDIR /home/sayso
VOLUME /home/sayso/.cache
EXPOSE 8000
# The first start downloads the model.
HEALTHCHECK --start-period=10m \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health', timeout=5)"]
ENTRYPOINT ["sayso"]
CMD ["serve", "--host", "0.0.0.0"]
