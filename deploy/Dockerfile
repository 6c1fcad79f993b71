# The image of docker-compose.yml. Its context is the project's root.
ARG MR_RUST_IMAGE=rust:1.95-slim-bookworm
ARG MR_DEBIAN_IMAGE=debian:bookworm-slim

FROM $MR_RUST_IMAGE AS build
WORKDIR /source
COPY . .
# Set to anything, it takes the four binaries from deploy/prebuilt instead of compiling them.
ARG MR_PREBUILT
RUN if [ -n "$MR_PREBUILT" ]; then install -D -t /out/bin deploy/prebuilt/mr-*; \
    else CARGO_PROFILE_RELEASE_STRIP=symbols cargo install --locked --path . --root /out && rm -rf target; fi \
 && install deploy/mr-compose /out/bin/

FROM $MR_DEBIAN_IMAGE
# Add here what your mappers and reducers need. mrjob's tasks import distutils.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    bash ca-certificates mawk python3 python3-distutils \
 && apt-get clean && rm -rf /var/lib/apt/lists/*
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
