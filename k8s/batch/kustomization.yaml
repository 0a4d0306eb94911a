apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shotpick
resources: [dask.yaml]
images:
  - {name: shotpick-train, newTag: 0.1.0}
