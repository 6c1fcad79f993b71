# The image of docker-compose.yml. Its context is the project's root.
ARG MR_RUST_IMAGE=rust:1.95-slim-bookworm
# With none, the image has Debian's own Python, which is 3.11.
ARG MR_PYTHON
ARG PYTHON_IMAGE=${MR_PYTHON:+python:${MR_PYTHON}-slim-bookworm}
ARG MR_DEBIAN_IMAGE=${PYTHON_IMAGE:-debian:bookworm-slim}

FROM $MR_RUST_IMAGE AS build
WORKDIR /source
COPY . .
# Set to anything, it takes the four binaries from deploy/prebuilt instead of compiling them.
ARG MR_PREBUILT
RUN if [ -n "$MR_PREBUILT" ]; then install -D -t /out/bin deploy/prebuilt/mr-*; \
    else CARGO_PROFILE_RELEASE_STRIP=symbols cargo install --locked --path . --root /out && rm -rf target; fi \
 && install deploy/mr-compose /out/bin/

FROM $MR_DEBIAN_IMAGE
# Add here what your mappers and reducers need. mrjob's tasks import distutils, which setuptools has.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    bash ca-certificates default-jre-headless mawk $(command -v python3 >/dev/null || echo python3 python3-pip) \
 && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml /tmp/
RUN sed -n 's/^dependencies = \[\(.*\)\]$/\1/p' /tmp/pyproject.toml | tr -d , \
  | PIP_BREAK_SYSTEM_PACKAGES=1 xargs python3 -m pip install --quiet --no-cache-dir setuptools
COPY python/mr /opt/mr/python/mr
RUN python3 -m compileall -q /opt/mr/python \
 && echo /opt/mr/python >"$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/mr.pth"
# The RM and the tasks are two users, who share only the store. A new volume takes its folder's owner and mode.
RUN groupadd --gid 10000 mr \
 && useradd --uid 10001 --gid mr --create-home mr-rm \
 && useradd --uid 10002 --gid mr --create-home mr-task \
 && install -d /var/lib/mr/nodes \
 && install -d -o mr-rm -g mr -m 700 /etc/mr /var/lib/mr/rm /home/mr-rm \
 && install -d -o mr-rm -g mr -m 2770 /var/lib/mr/store
COPY --from=build /out/bin/ /usr/local/bin/
ENV HADOOP_HOME=/opt/hadoop PATH=/opt/hadoop/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
RUN mr-client hadoop-home $HADOOP_HOME
CMD ["mr-client", "--help"]
