# Read by bash before each block of commands.
# shellcheck shell=bash
set -Eeuo pipefail
# Also fails `export A=$(false)`, which -e lets pass.
trap 'echo "failed with status $?: $BASH_COMMAND" >&2; kill $$' ERR

mr-client() {
  case $1 in
    # With no --rm these are local, and contact nothing.
    submit | fs) command mr-client "$@" ;;
    cluster) start-and-stop "$@" ;;
    # The others would fall back on port 8032, which is not ours.
    *) MR_RM=$SANDBOX_RM command mr-client "$@" ;;
  esac
}

start-and-stop() {
  [[ $* == *--listen* ]] || set -- "$@" --listen 127.0.0.1:0
  [[ $* == *--http* ]] || set -- "$@" --http 127.0.0.1:0
  : >cluster.out
  "$(type -P mr-client)" "$@" >cluster.out &
  until grep -q 'The cluster is up' cluster.out; do kill -0 $!; sleep 0.05; done
  kill $!
  wait $!
}

curl() { command curl --fail --silent --show-error "$@"; }

# Reads on, or pipefail would blame the writer for its SIGPIPE.
head() { command head "$@" && cat >/dev/null; }
