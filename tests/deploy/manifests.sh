#!/usr/bin/env bash
# A server-side dry run of every Kustomize folder, on an API server started here, on loopback.
# Needs etcd, kube-apiserver, kubectl and openssl. A breach of the restricted profile fails it.
set -euo pipefail
repo=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'kill -9 $(jobs -p); rm -rf "$scratch"' EXIT
cd "$scratch"

free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
store=http://127.0.0.1:$(free_port) peer=http://127.0.0.1:$(free_port) port=$(free_port)
token=$(openssl rand -hex 16)
openssl genrsa -out key.pem 2048 2>/dev/null
echo "$token,admin,1,system:masters" >tokens.csv
etcd --listen-client-urls "$store" --advertise-client-urls "$store" --listen-peer-urls "$peer" \
    --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer" >etcd.log 2>&1 &
kube-apiserver --etcd-servers "$store" --bind-address 127.0.0.1 --secure-port "$port" \
    --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir certs \
    --token-auth-file tokens.csv --service-cluster-ip-range 10.0.0.0/24 \
    --service-account-issuer https://127.0.0.1 --service-account-key-file key.pem \
    --service-account-signing-key-file key.pem >api.log 2>&1 &

kubectl=(kubectl --kubeconfig /dev/null --server "https://127.0.0.1:$port" --token "$token"
    --certificate-authority certs/apiserver.crt --warnings-as-errors)
for _ in $(seq 90); do "${kubectl[@]}" get --raw /readyz >/dev/null 2>&1 && break || sleep 1; done
"${kubectl[@]}" apply -f "$repo/k8s/base/namespace.yaml" || { tail api.log; exit 1; }
for folder in "$repo"/k8s/*/; do
    "${kubectl[@]}" apply --dry-run=server --validate=strict -k "$folder"
done

# With a registry's name set in the base, as the docs say, a GPU pod must still get the GPU image.
cp -r "$repo/k8s" named
sed -i 's|{name: shotpick,|{name: shotpick, newName: example.org/shotpick,|' named/base/kustomization.yaml
kubectl kustomize named/gpu >gpu.yaml
grep -q 'image: shotpick-gpu:' gpu.yaml && ! grep -q 'image: example.org/shotpick' gpu.yaml
