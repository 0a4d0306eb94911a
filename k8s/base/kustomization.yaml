apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shotpick
resources: [namespace.yaml, bundles.yaml, deployment.yaml, service.yaml, scaling.yaml, redis.yaml]
images:
  - {name: shotpick, newTag: 0.1.0}
