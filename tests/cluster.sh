# shellcheck shell=bash
# Read by the scripts that need a cluster. It gives them a scratch folder, and at their end leaves nothing behind.
scratch=$(mktemp -d)
cluster=
trap '[ -z "$cluster" ] || stop_cluster; rm -rf "$scratch"' EXIT
export MR_TOKEN="the token of the test scripts" XDG_STATE_HOME=$scratch/state XDG_DATA_HOME=$scratch/data
unset MR_RM

# Starts two nodes from the mr-client on PATH, and sets $rm to the RM's address.
start_cluster() {
  : >"$scratch/cluster.out"
  mr-client cluster --nodes 2 --listen 127.0.0.1:0 >"$scratch/cluster.out" 2>"$scratch/cluster.log" &
  cluster=$!
  until rm=$(grep -m1 -oP -- '--rm \K[^ ]*' "$scratch/cluster.out"); do
    kill -0 "$cluster" || { cat "$scratch/cluster.log" >&2 && cluster= && exit 1; }
    sleep 0.1
  done
}

stop_cluster() {
  kill "$cluster"
  wait "$cluster"
  cluster=
}
