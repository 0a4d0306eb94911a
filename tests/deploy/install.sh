#!/usr/bin/env bash
# Installs the committed project outside the checkout, as users would, and uses each install.
set -euo pipefail
repo=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$repo/.venv/bin/python" -m build --wheel --outdir dist "$repo" >/dev/null
wheel=$(echo dist/*.whl)
cp "$repo/cli/shotpick_cli/demo_data/tickets.jsonl" .
train=(train tickets.jsonl --llm hf:HuggingFaceTB/SmolLM2-135M-Instruct --budget 30)
pip=(env/bin/pip install --quiet --constraint "$repo/requirements/constraints.txt")

builds_and_serves() {
    rm -rf bundle
    env/bin/shotpick "$@" --out bundle
    env/bin/shotpick serve bundle --port 0 >log 2>&1 &
    local server=$! url="" status=0
    for _ in $(seq 120); do
        url=$(grep -om1 'http://127[0-9.:]*' log) && break
        sleep 0.5
    done
    curl -fsS --noproxy '*' "$url/select" -H 'Content-Type: application/json' \
        -d '{"query": "Is the site down?"}' | grep -q '"output":"outage"' || status=1
    kill "$server"
    wait "$server" || true
    return "$status"
}

python3 -m venv env
"${pip[@]}" "$wheel"
if env/bin/python -c 'import torch' 2>/dev/null; then echo "the plain install has torch"; exit 1; fi
builds_and_serves index tickets.jsonl

"${pip[@]}" "${wheel}[train]"
builds_and_serves "${train[@]}"

env/bin/pip uninstall --quiet --yes shotpick
"${pip[@]}" "shotpick[train] @ git+file://localhost$repo"
builds_and_serves "${train[@]}"
echo "The wheel and the git URL both install, build a bundle and serve it."
