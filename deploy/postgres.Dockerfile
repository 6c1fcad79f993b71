# The database of the Compose profile `standby`. It trusts whoever reaches its socket.
ARG MR_DEBIAN_IMAGE=debian:bookworm-slim
FROM $MR_DEBIAN_IMAGE
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends postgresql \
 && apt-get clean && rm -rf /var/lib/apt/lists/* /var/lib/postgresql/* \
 && ln -s /usr/lib/postgresql/*/bin/initdb /usr/lib/postgresql/*/bin/postgres /usr/local/bin
ENV PGDATA=/var/lib/postgresql/data
STOPSIGNAL SIGINT
# The socket's volume may have been made by an RM's container, for root.
CMD chown postgres /run/postgresql && exec setpriv --reuid postgres --regid postgres --clear-groups sh -ec \
  '[ -e $PGDATA/PG_VERSION ] || initdb --username mr --auth trust --encoding UTF8 --no-locale; exec postgres -h ""'
